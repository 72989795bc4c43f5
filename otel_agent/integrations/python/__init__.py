"""Hooks for Python's own threads, signals and processes."""
