"""Compiles a generator function into the `start` and `step` of `Chains`. Nothing below knows of generators.

    lowering.py       one body, with helpers inlined, in which only `while` and `if` hold a yield
    liveness.py       the variables that matter at each yield
    state_layout.py   their types, from Numba, as the lane's state
    codegen.py        for each yield, the code from there to the next

A step runs from one yield to the next, and step 0 from the top of the function.
"""
