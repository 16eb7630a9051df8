"""Workloads that use what format 2 added. Never edit these: stores depend on them."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import (
    CFunction,
    Chains,
    KernelPass,
    Pass,
    Simulation,
    SortPass,
    SpanKernel,
    Sum,
    Sweep,
    add,
    below,
    emit,
    finish,
    random_stream,
    total_of,
)

WALKER = np.dtype([("x", "u4"), ("visits", "i2")], align=True)
PARTICLES, CELLS = 40, 8


@dataclass(frozen=True)
class Params:
    count: int = 2
    failing: int = -1
    stride: int = 3


def nudge(i, step, s, p, out):
    s.walkers[i].visits += 10


kernel = Simulation(
    [
        Pass(nudge, over=6),
        KernelPass(
            "programs_2_fields.cu:walk",
            grid=3,
            block=2,
            args=lambda step, s, p: (s.walkers, step, 300, p.failing),
            to_symbols=lambda s, p: {"multiplier": 7},
            from_symbols=lambda s, p: {"launches": s.launches},
        ),
    ],
    params=Params,
    state={"walkers": (WALKER, 6), "launches": (np.uint32, 1)},
    steps=lambda p: p.count,
)

spans = Sweep(
    SpanKernel(
        "programs_2_fields.cu:scan",
        block=4,
        span=16,
        args=lambda span, s, p: (span.start, len(span), s.sum, s.n, s.found),
        buffers={"sum": (np.uint32, 1), "n": (np.uint32, 16), "found": (np.uint32, 1)},
        counter="found",
    ),
    items=lambda p: range(p.count),
    params=Params,
    totals={"sum": Sum(int)},
    records={"n": np.uint32},
    extend="count",
)

stir = CFunction("programs_2_fields.cu:stir")


def call_c(n, p, out):
    add(out.sum, stir(n, 77) % 100)


calling = Sweep(call_c, items=range(1000), totals={"sum": Sum(int)})


def long_item(n, p, out):
    x = n
    for _ in range(2000 if n % 8 == 3 else 2):
        x = (x * 1664525 + 1013904223) % 2**32
    emit(out, n, x)


long = Sweep(long_item, items=range(20), records={"n": int, "x": int})


def hop(i, step, s, p, out):
    s.cell[i] = (s.cell[i] + below(random_stream(5, out), p.stride)) % CELLS
    add(out.density, s.cell[i], 0.25)
    add(out.mode, complex(s.cell[i], -0.5))


def observe(cell, step, s, p, out):
    s.crowd[cell] += total_of(out.density)[cell]
    if step % 500 == 0:
        emit(out, step, s.order[min(s.starts[cell], PARTICLES - 1)])
    if s.crowd[cell] > 10_000:
        finish(out)


particles = Simulation(
    [Pass(hop, over=PARTICLES), SortPass("cell", order="order", starts="starts"), Pass(observe, over=CELLS)],
    params=Params,
    state={
        "cell": (np.int32, PARTICLES),
        "order": (np.int32, PARTICLES),
        "starts": (np.int32, CELLS + 1),
        "crowd": (float, CELLS),
    },
    steps=None,
    step_totals={"density": Sum(float, shape=(CELLS,), resolution=2**-10)},
    totals={"mode": Sum(complex)},
    records={"step": int, "first": int},
    frames=["crowd"],
    frame_every=1000,
    dims={"crowd": ("place",)},
    coords={"place": np.arange(CELLS) / CELLS},
)


def begin(lane, s, p, out):
    s.x = lane


def advance(lane, n, s, p, out):
    s.x += below(random_stream(6, out), p.stride)
    if n % 100 == 0:
        emit(out, lane, s.x)
    if lane == 1 and n == 50:
        finish(out)


chains = Chains(
    begin,
    advance,
    params=Params,
    lanes=4,
    steps=lambda p: p.count,
    state={"x": int},
    records={"lane": int, "x": int},
)


def powers(k):
    """No file defines its workload by name, so the store keeps it."""

    def visit(n, p, out):
        add(out.sum, (n % 1000) ** k)

    return Sweep(visit, params=Params, items=range(10**7), totals={"sum": Sum(int)})
