"""Workloads that use what format 3 added for CUDA kernels. Never edit these: stores depend on them."""

import numpy as np
from slicewise.kernels import Kernel, Simulation, SpanKernel, Sum, Sweep, emit

stir, meet = (Kernel(f"programs_3_kernels.cu:{name}", heap=4096, stack=512) for name in ("stir", "meet"))


def step(n, s, p, out):
    """It asks for one of each thing that a journal holds, and then for the two long launches."""
    stir.set("multiplier", 7)
    s.x[0] = n + 1
    s.x[:, 1] = [2, 3]
    emit(out, stir.get("launches"))
    print("step", n, "begins with", int(s.x[1, 0]))
    stir[(2, 2), 1, 0, 4](s.x, 4, 400)
    meet[2, 1](s.x[1], 8000)
    emit(out, s.x.sum())


hosted = Simulation(step, state={"x": (np.uint32, (2, 2))}, records={"value": int}, steps=2)

spans = Sweep(
    SpanKernel(
        "programs_3_kernels.cu:scan",
        block=2,
        span=4,
        args=lambda span, s, p: (span.start, len(span), s.sum, s.n, s.found),
        to_symbols=lambda s, p: {"multiplier": 11},
        buffers={"sum": (np.uint32, 1), "n": (np.uint32, 4), "found": (np.uint32, 1)},
        counter="found",
    ),
    items=range(4),
    totals={"sum": Sum(int)},
    records={"n": np.uint32},
)
