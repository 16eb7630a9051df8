"""Keeps the copies of a light item from each computing a product of 64 bits that they share.

LLVM finds that `(seed + 32) * k` is `seed * k` and a constant. The assembler then fuses that product into each sum.
"""

from collections import Counter
from itertools import cycle

from ....ptx.syntax import Function, Instruction, Statement, code, integer

FEWEST_SUMS = 4


def share_products(kernel: Function) -> None:
    """Only every other one, since products and sums have a pipe each, and both should be busy."""
    sums = Counter(
        one.operands[1]
        for one in kernel.instructions()
        if one.opcode == "add.s64" and integer(one.operands[2]) is not None
    )
    body, is_due = list[Statement](), cycle((True, False))
    for one in kernel.body:
        body.append(one)
        is_product = isinstance(one, Instruction) and one.opcode == "mul.lo.s64"
        if is_product and sums[product := one.operands[0]] >= FEWEST_SUMS and next(is_due):
            # The grid has one dimension, which the assembler does not know.
            block, zero = kernel.register("b32"), kernel.register("b64")
            body += code(f"mov.u32 {block}, %ctaid.z; mov.b64 {zero}, {{{block},{block}}}")
            body += code(f"xor.b64 {product}, {product}, {zero}")
    kernel.body = body
