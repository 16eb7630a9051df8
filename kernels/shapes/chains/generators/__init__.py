"""Compiles a generator function into the `start` and `step` of `Chains`. Nothing below knows of generators.

    lowering.py       one body, with helpers inlined, in which only `while` and `if` hold a yield
    liveness.py       the variables that matter at each yield
    state_layout.py   their types, from Numba, as the lane's state
    flags.py          which of them have no value yet
    merges.py         conversions that keep the types of the same function without its yields
    resuming.py       what is left of the body after a yield
    codegen.py        that as a function for each yield, which loads and saves the state

A step runs from one yield to the next, and step 0 from the top of the function.
"""
