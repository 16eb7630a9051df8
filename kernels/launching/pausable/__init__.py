"""Runs kernels that `ptx/rewriter/` has made pausable. A *launch* here is the user's, and takes many *short* ones.

driver.py       works on launches until they end or must pause. Every pausable kernel runs through it
pacing.py       how much it queues before one deadline
reports.py      what the device tells it: progress, failures, and the calls of printf
loaded.py       one kernel on a device, with the room for its paused blocks
saved.py        those blocks and their kernel, as a checkpoint keeps them
progress.py     how much of their launch is done
memory.py       where a kernel's arrays lie. `modules.py` has its `__device__` and `__constant__` variables
long_launch.py  a kernel of Python functions, behind the interface of a back end. `long_items.py` ends its jobs
"""
