"""Finds code that compiles but would not do what the Python says, judging by the types that Numba gave it."""
