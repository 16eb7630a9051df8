"""Passes that launch CUDA kernels of the user's: kernel passes and host steps.

launcher.py    the launch loop, whose jobs can end within a step
operations.py  what such passes ask for, ahead of the device
host_steps.py  a host step's function as a source of operations, and its replay. It runs in a `coroutine.py`
arrays.py      what that function finds in `s`
forms.py       its kernels, compiled for the launches that it makes. `repeats.py` packs a like launch quickly
resident.py    the kernels on the device
snapshots.py   their variables and an unfinished pass, as a checkpoint keeps them
"""
