"""Whole programs, with their `main`."""
