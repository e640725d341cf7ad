"""The rules of each routing problem, and an independent tour checker."""
