"""Gives each float operation the rounding of the native build, so that no later step can change a bit.

fusion.py          which products are fused with sums; it applies the rest
approximations.py  fast division, and intrinsics of constants
cubins.py          the machine code in a cubin, and the line that each instruction came from
opcodes.py         which machine instructions are float arithmetic
"""
