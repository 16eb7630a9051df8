"""Transforms the user's functions, as Python, so that what Numba makes of them means what they mean.

`transformer.py` applies the steps, each of which is one module here. Nothing in this folder imports Numba.
"""
