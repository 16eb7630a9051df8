"""A whole program, with its `main`. `kernels/programs/` runs it, and this makes a campaign of that.

workload.py  `Program`. `bound.py` has one with its parameters
building.py  from its sources to an executable
launcher.py  its jobs, each of which ends in an image of it
"""
