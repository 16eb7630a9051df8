"""The host's part in running pausable kernels.

loaded.py  one kernel on a device, and its paused blocks as a checkpoint keeps them
saved.py   those blocks and their kernel, as arrays
queue.py   launches that share one deadline, and what they report
text.py    their calls of printf, as arrays
"""
