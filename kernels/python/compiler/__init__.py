"""Turns plain functions into machine code for a CPU or a GPU, with Numba."""
