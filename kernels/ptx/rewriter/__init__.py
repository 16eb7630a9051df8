"""Rewrites a kernel so that its threads save themselves at a deadline, and go on in a later launch.

`rewrite.py` applies the steps. `runtime.cu` is what the kernel then calls, and `launching/pausable/` drives it.

    survey.py           what cannot be paused, and what will not be deterministic
    ../rounding/        each rounding as the native build does it, so that no later step can change a bit
    ../lowering/        function pointers, the heap, recursion and the grid's barrier, as plain code
    calls.py            which functions to inline
    variables.py        the module's variables, at an address that is the same in every process
    pointers.py         the same for pointers to local and shared memory
    ../bounds/          which loops are certain to be short
    pausing/            the form that can pause in the others
    direct.py           the form for blocks that are short as a whole
    registers.py        how many registers each may have
"""
