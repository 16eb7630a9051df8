"""Counts the ways to place n queens, by backtracking with an explicit stack.

    slicewise run examples/queens.py queens.zarr -p n=16

Each lane takes one way of filling the first rows, and searches the rest. Some end at once, and others take long.
"""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Chains, Sum, add, local_array

MOST_QUEENS = 31
u32 = np.uint32


@dataclass(frozen=True)
class Params:
    n: int = 12
    rows: int = 4  # that a lane's number decides

    def __post_init__(self):
        if not 0 <= self.rows < self.n <= MOST_QUEENS:
            raise ValueError(f"expected 0 <= rows < n <= {MOST_QUEENS}.")


def placed(queen, columns, left, right):
    """The squares of the next row that are attacked along a column and along each diagonal."""
    return u32(columns | queen), u32((left | queen) << u32(1)), u32((right | queen) >> u32(1))


def search(lane, p, out):
    board, attacked = u32((1 << p.n) - 1), (u32(0), u32(0), u32(0))
    for _ in range(p.rows):
        lane, queen = lane // p.n, u32(1 << lane % p.n)
        if queen & (attacked[0] | attacked[1] | attacked[2]):
            return
        attacked = placed(queen, *attacked)

    stack, depth = local_array((MOST_QUEENS, 4), np.uint32), np.int32(0)
    free = u32(board & ~(attacked[0] | attacked[1] | attacked[2]))
    while free or depth:
        if free:
            queen = u32(free & (~free + u32(1)))
            stack[depth, 0], stack[depth, 1], stack[depth, 2] = attacked
            stack[depth, 3], depth = free ^ queen, np.int32(depth + 1)
            attacked = placed(queen, *attacked)
            free = u32(board & ~(attacked[0] | attacked[1] | attacked[2]))
            add(out.solutions, attacked[0] == board)
        else:
            depth = np.int32(depth - 1)
            attacked, free = (stack[depth, 0], stack[depth, 1], stack[depth, 2]), stack[depth, 3]
        yield


workload = Chains(search, params=Params, lanes=lambda p: p.n**p.rows, totals={"solutions": Sum(int)})
