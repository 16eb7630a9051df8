"""Gives the user's integers Python's values, or fails the item, and computes them in 32 bits where they fit.

Numba types and compiles each function once, by the rules of `promotion.py`. `analysis.py` then follows the whole tree
of calls, and finds the range of each integer at each statement. `emitting/` emits the functions again from their
typed form, with those checks that the ranges leave in doubt.
"""
