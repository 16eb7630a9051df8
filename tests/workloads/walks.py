"""Chains with every kind of state and result, in integers, and a model of them that shares no code."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Chains, Histogram, Max, Sum, add, emit, finish, keep_max, tally

MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Params:
    lanes: int
    steps: int
    round: int = 0
    every: int = 16  # A lane emits in one step of so many,
    life: int = 2**40  # and finishes in one of so many.
    work: int = 1
    bad: int = -1  # The step at which lane 5 raises.


def start(lane, s, p, out):
    s.x = lane + 1
    emit(out, lane, -1, 0)


def step(lane, n, s, p, out):
    for _ in range(p.work):
        s.x = (s.x ^ s.x >> np.uint64(29)) * MULTIPLIER
    drawn = np.int64(s.x >> np.uint64(20))
    s.visits[drawn % 3] += 1
    s.odd = drawn % 2 == 1
    add(out.sum, drawn)
    keep_max(out.greatest, drawn % 1000)
    tally(out.residues, 7 if (lane, n) == (5, p.bad) else drawn % 5)
    if drawn % p.every == 0:
        emit(out, lane, n, 0)
        emit(out, lane, n, 1)
    if drawn % p.life == 1:
        finish(out)


shared = {
    "params": Params,
    "lanes": lambda p: p.lanes,
    "round": lambda p: p.round or None,
    "state": {"x": np.uint64, "visits": (np.int32, 3), "odd": bool},
    "totals": {"sum": Sum(int), "greatest": Max(int), "residues": Histogram(5)},
    "records": {"lane": np.int32, "step": np.int64, "part": np.int8},
    "emits": 2,
}
workload = Chains(start, step, steps=lambda p: p.steps, extend="steps", **shared)
open_ended = Chains(start, step, **shared)


def model(p):
    """The state, the totals and the records, with all lanes side by side in NumPy."""
    lanes = np.arange(p.lanes)
    x, visits, odd = (lanes + 1).astype(np.uint64), np.zeros((p.lanes, 3), int), np.zeros(p.lanes, bool)
    total, best, residues, alive = 0, (-1, 0), np.zeros(5, int), lanes
    rows = [(0, lane, -1, 0) for lane in range(p.lanes)]
    for n in range(p.steps):
        if not len(alive):
            break
        moving = x[alive]
        for _ in range(p.work):
            moving = (moving ^ moving >> np.uint64(29)) * MULTIPLIER
        x[alive], drawn = moving, (moving >> np.uint64(20)).astype(np.int64)
        visits[alive, drawn % 3] += 1
        odd[alive] = drawn % 2
        total += sum(drawn.tolist())
        best = max(best, (int((drawn % 1000).max()), -int(alive[(drawn % 1000).argmax()])))
        residues += np.bincount(drawn % 5, minlength=5)
        this_round = n // p.round if p.round else 0
        rows += [
            (this_round, lane, n, part) for lane in alive[drawn % p.every == 0].tolist() for part in (0, 1)
        ]
        alive = alive[drawn % p.life != 1]
    totals = {"sum": total, "greatest": (best[0], -best[1]), "residues": residues.tolist()}
    return {"x": x, "visits": visits, "odd": odd}, totals, [row[1:] for row in sorted(rows)]
