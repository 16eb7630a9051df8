"""The compiler of workloads that are written in Python.

transforms/   from the user's functions to ones that Numba compiles rightly
compiler/     from those to machine code, for a CPU or a GPU
device/       the code that runs around the user's: totals, records and the clock
interpreter/  the same workload in plain Python, to check or debug it
"""
