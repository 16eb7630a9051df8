"""Passes that launch a CUDA kernel of the user's.

launcher.py   the launch loop, whose jobs can end within a step
resident.py   the kernels on the device
snapshots.py  their variables and a paused launch, as a checkpoint keeps them
"""
