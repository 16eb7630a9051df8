"""Gives each float operation the rounding of the native build, so that no later step can change a bit.

fusion.py          which products are fused with sums; it applies the rest
approximations.py  fast division, and intrinsics of constants
opcodes.py         which machine instructions are float arithmetic
"""
