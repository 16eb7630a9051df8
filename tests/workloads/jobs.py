"""Maps, top lists and early ends in each shape, and what NumPy says that they must give."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import (
    Chains,
    Max,
    Min,
    Pass,
    Simulation,
    Sum,
    Sweep,
    add,
    emit,
    finish,
    keep_max,
    keep_min,
)
from slicewise.storage import Best

ODD, NEVER = np.uint64(0x9E3779B97F4A7C15), 2**62
WIDE, RESOLUTION = 600_000, 2.0**-20  # That many cells take two chunks.


@dataclass(frozen=True)
class Params:
    stop: int
    rounds: int = 1
    hit: int = NEVER  # Each third item from here on is one.
    bad: int = -1  # This item adds outside a map.
    heavy: int = 0  # Each item adds this to one cell.
    enough: int = NEVER
    every: int = NEVER
    lanes: int = 300


def scramble(x, rounds):
    for _ in range(rounds):
        x = (x ^ x >> np.uint64(29)) * ODD + np.uint64(1)
    return x >> np.uint64(24)


def visit(n, p, out):
    x = np.int64(scramble(np.uint64(n), p.rounds))
    add(out.count, 1)
    add(out.cells, (3 if n == p.bad else n % 3, np.uint8(x % 5)), p.heavy or n - 50)
    add(out.weights, x % WIDE, (x % 1000 - 300) / 7)
    keep_max(out.best, x % 1000)
    keep_max(out.best, x % 999)
    keep_min(out.least, (x % 100_000 - 50_000) / 8)
    if n % 7 == 0:
        emit(out, n)
    if n >= p.hit and (n - p.hit) % 3 == 0:
        finish(out)


def is_enough(results, p):
    return results.totals["count"] >= p.enough


def totals(**more):
    maps = {"cells": Sum(int, shape=(3, 5)), "weights": Sum(float, shape=WIDE, resolution=RESOLUTION)}
    return {"count": Sum(int), **maps, **more}


shared = {"params": Params, "until": is_enough, "until_every": lambda p: p.every, "extend": "stop"}
ranked = totals(best=Max(int, top=20), least=Min(float, top=5))
sweep = Sweep(visit, items=lambda p: range(p.stop), totals=ranked, records={"n": int}, **shared)


def start(lane, s, p, out):
    pass


def take_step(lane, step, s, p, out):
    n = step * p.lanes + lane
    x = np.int64(scramble(np.uint64(n), p.rounds))
    s.steps += 1
    add(out.count, 1)
    add(out.cells, (n % 3, x % 5), n - 50)
    add(out.weights, x % WIDE, (x % 1000 - 300) / 7)
    keep_max(out.best, max(x % 1000, x % 999))
    keep_min(out.least, (x % 100_000 - 50_000) / 8)


def pass_over(lane, step, s, p, out):
    n = step * p.lanes + lane
    x = np.int64(scramble(np.uint64(n), p.rounds))
    s.steps[lane] += 1
    add(out.count, 1)
    add(out.cells, (n % 3, x % 5), n - 50)
    add(out.weights, x % WIDE, (x % 1000 - 300) / 7)


shared["steps"] = lambda p: p.stop
chains = Chains(start, take_step, lanes=lambda p: p.lanes, state={"steps": int}, totals=ranked, **shared)
simulation = Simulation(
    [Pass(pass_over, over=lambda p: p.lanes)],
    state=lambda p: {"steps": (int, p.lanes)},
    totals=totals(),
    **shared,
)


def model(count, rounds=1, lanes=None):
    """The totals of the first so many items. With `lanes`, those are the steps of all lanes in turn."""
    n = np.arange(count)
    x = scramble(n.astype(np.uint64), rounds).astype(np.int64)
    cells, weights = np.zeros((3, 5), int), np.zeros(WIDE, int)
    np.add.at(cells, (n % 3, x % 5), n - 50)
    np.add.at(weights, x % WIDE, np.rint((x % 1000 - 300) / 7 / RESOLUTION).astype(int))

    def top(scores, places, sign):
        scores = (sign * scores).reshape(-1, lanes or count).max(axis=0)
        return [Best(sign * scores[i].item(), int(i)) for i in np.argsort(-scores, kind="stable")[:places]]

    return {
        "count": count,
        "cells": cells,
        "weights": weights * RESOLUTION,
        "best": top(np.maximum(x % 1000, x % 999), 20, 1),
        "least": top((x % 100_000 - 50_000) / 8, 5, -1),
    }
