"""Brings a study's folder up to its plan, and reports on it."""
