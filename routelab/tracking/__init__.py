"""Writes to and reads from MLflow."""
