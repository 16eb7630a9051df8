"""Counts the items that each multiprocessor of a GPU computes."""

from llvmlite import ir
from numba import types
from numba.cuda.extending import intrinsic
from slicewise.kernels import Chains, Histogram, Pass, Simulation, Sweep, tally


@intrinsic
def multiprocessor(typing):
    def emit(context, builder, signature, values):
        return builder.asm(
            ir.FunctionType(ir.IntType(32), []), "mov.u32 $0, %smid;", "=r", [], side_effect=True
        )

    return types.int32(), emit


def visit(n, p, out):
    tally(out.seen, multiprocessor())


def start(lane, s, p, out):
    pass


def step(index, n, s, p, out):
    tally(out.seen, multiprocessor())


TOTALS = {"seen": Histogram(512)}
sweep = Sweep(visit, items=range(10**8), totals=TOTALS)
chains = Chains(start, step, lanes=10**6, steps=20, state={"x": bool}, totals=TOTALS)
simulation = Simulation([Pass(step, over=10**6)], steps=20, state={"x": (bool, 1)}, totals=TOTALS)
