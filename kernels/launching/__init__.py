"""Runs what has been compiled, whatever its shape.

base.py        the interface of a launch loop. `stepped.py` is the one that chains and simulations share
collector.py   gathers what launches give into a `Batch`, with `ordering.py` for records
duty_cycle.py  rests between launches
pausable/      launches that stop at a deadline and go on later
backends/      the CPU and the GPU
"""
