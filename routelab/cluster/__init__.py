"""Runs trials on Ray and submits studies to clusters."""
