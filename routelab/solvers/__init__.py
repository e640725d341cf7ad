"""Classical solvers on plain arrays, from which the problems build their reference tours."""
