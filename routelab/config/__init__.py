"""Run and study settings, presets, search spaces and their loading."""
