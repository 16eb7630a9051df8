"""The pausable form of a kernel. `form.py` applies the steps.

loops.py            a look at the clock in each long loop
in_step.py          whether all of a block's threads come to those looks together
waiting.py          which of those loops may wait for another thread
synchronisation.py  barriers, warp collectives and printf, where a thread may have to pause for others
resuming.py         saving registers at each pause, and the way back to it
memory.py           saving local and shared variables
"""
