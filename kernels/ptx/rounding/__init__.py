"""Gives each float operation the rounding of the native build, so that no later step can change a bit.

fusion.py          which products are fused with sums; it applies the rest
approximations.py  fast division, and intrinsics of constants
line_table.py      the line that each machine instruction came from
opcodes.py         which machine instructions are float arithmetic
"""
