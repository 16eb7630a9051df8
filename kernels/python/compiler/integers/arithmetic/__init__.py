"""Arithmetic on ranges of integers and of floats. It knows nothing of Numba."""
