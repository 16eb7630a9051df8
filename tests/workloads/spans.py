"""A sweep of a kernel in CUDA C that has every kind of output, and a model of it in plain Python."""

import math
from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Histogram, Max, Min, SpanKernel, Sum, Sweep


@dataclass(frozen=True)
class Params:
    count: int = 100
    span: int = 16
    turns: int = 3
    modulus: int = 5
    room: int = 64
    multiple: int = 1
    whole_blocks: bool = False
    failing: int = -1


kernel = SpanKernel(
    "programs/spans.cu:scan",
    block=4,
    span=lambda p: p.span,
    multiple=lambda p: p.multiple,
    defines=lambda p: {"FAILING": p.failing} | ({"WHOLE_BLOCKS": 1} if p.whole_blocks else {}),
    args=lambda span, s, p: (
        *(span.start, len(span), p.turns),
        *(s.sum, s.mass, s.least, s.greatest, s.digits, s.item, s.value, s.found),
    ),
    to_symbols=lambda s, p: {"modulus": p.modulus},
    from_symbols=lambda s, p: {"calls": s.calls},
    buffers=lambda p: {
        "sum": (np.int32, 2),
        "mass": (np.float32, p.span),
        "least": (np.int32, 1),
        "greatest": (np.float64, p.span),
        "digits": (np.uint32, 10),
        "calls": (np.uint32, 1),
        "item": (np.int64, p.room),
        "value": (np.uint32, p.room),
        "found": (np.uint32, 1),
    },
    counter="found",
)
declared = {
    "items": lambda p: range(7, 7 + 3 * p.count, 3),
    "params": Params,
    "totals": {
        "sum": Sum(int),
        "mass": Sum(float),
        "least": Min(int),
        "greatest": Max(float),
        "digits": Histogram(10),
        "calls": Sum(int),
    },
    "records": {"item": np.int64, "value": np.uint32},
    "extend": "count",
}
workload = Sweep(kernel, **declared)
by_value = Sweep(kernel, **declared | {"records": {"value": np.uint32, "item": np.int64}})
until_enough = Sweep(kernel, **declared, until=lambda results, p: results.records.rows >= 9, until_every=32)


def values_of(p):
    items = np.arange(7, 7 + 3 * p.count, 3)
    a, c, square, turns = 1, 0, (1664525, 1013904223), p.turns
    while turns:
        a, c = (a * square[0] % 2**32, (c * square[0] + square[1]) % 2**32) if turns & 1 else (a, c)
        square, turns = (square[0] ** 2 % 2**32, (square[0] + 1) * square[1] % 2**32), turns >> 1
    return items, (items.astype(np.uint32) * np.uint32(a) + np.uint32(c)) >> 8


def model(**params):
    """The totals, the records, and the lines."""
    items, values = values_of(p := Params(**params))
    least, first = int(values.min()), int(items[values.argmin() // p.span * p.span])
    totals = {
        "sum": int((values % 1000).astype(int).sum()) - 500 * p.count,
        "mass": math.fsum((values.astype(np.float32) / np.float32(7)).tolist()),
        "calls": p.count,
        "least": (least, first),
        "greatest": (-float(least), first),
        "digits": np.bincount(values % 10, minlength=10).tolist(),
    }
    pairs = list(zip(items.tolist(), values.tolist(), strict=True))
    lines = [f"{item} gives {value}" for item, value in pairs if value % 16 == 1]
    return totals, [pair for pair in pairs if pair[1] % p.modulus == 0], lines
