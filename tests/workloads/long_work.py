"""Workloads of each shape whose items, steps and indices are as long as `turns` makes them, and models of them."""

from dataclasses import dataclass, replace

import numpy as np
from slicewise.kernels import (
    Chains,
    HostPass,
    KernelPass,
    Max,
    Pass,
    Simulation,
    Sum,
    Sweep,
    add,
    emit,
    finish,
    keep_max,
    total_of,
)

A, C, MASK = 1664525, 1013904223, 2**32 - 1


@dataclass(frozen=True)
class Params:
    count: int = 40
    turns: int = 1000
    steps: int = 2
    failing: int = -1


def stirred(x, turns):
    for _ in range(turns):
        x = (x * A + C) & MASK
    return x


def quickly_stirred(x, turns):
    a, c = A, C
    while turns:
        x = (x * a + c) & MASK if turns & 1 else x
        a, c, turns = a * a & MASK, (a + 1) * c & MASK, turns >> 1
    return x


def length(n, p):
    return p.turns if n % 16 == 3 else 2


def visit(n, p, out):
    add(out.cells, n % 4, 1)
    x = stirred(n, length(n, p))
    if n == p.failing:
        raise ValueError("it fails")
    add(out.cells, x % 4, 100)
    add(out.sum, x)
    keep_max(out.best, x)
    emit(out, n, x)


def visit_until_5(n, p, out):
    visit(n, p, out)
    if n == 5:
        finish(out)


def begin(lane, s, p, out):
    s.x = 0


def advance(lane, step, s, p, out):
    s.x = stirred(s.x + lane, length(lane, p))
    add(out.sum, s.x)
    emit(out, lane, s.x)


def stir(i, step, s, p, out):
    s.x[i] = stirred(s.x[i] + i, length(i, p))
    add(out.mass, s.x[i])


def mix(i, step, s, p, out):
    s.x[i] = (s.x[i] + total_of(out.mass)) & MASK
    add(out.sum, s.x[i])
    emit(out, i, s.x[i])


def count_calls(step, s, p, stream):
    s.calls[0] += 1


common = {"params": Params, "records": {"n": np.int64, "x": np.int64}, "totals": {"sum": Sum(int)}}
totals = {"sum": Sum(int), "best": Max(int, top=2), "cells": Sum(int, shape=(4,))}
sweep = Sweep(visit, items=lambda p: range(p.count), **common | {"totals": totals})
search = Sweep(visit_until_5, items=lambda p: range(p.count), **common | {"totals": totals})
chains = Chains(
    begin, advance, lanes=lambda p: p.count, steps=lambda p: p.steps, state={"x": np.int64}, **common
)
simulation = Simulation(
    [HostPass(count_calls), Pass(stir, over=lambda p: p.count), Pass(mix, over=lambda p: p.count)],
    state=lambda p: {"x": (np.int64, p.count), "calls": (np.int64, 1)},
    steps=lambda p: p.steps,
    step_totals={"mass": Sum(int)},
    check=lambda s, p: s.x.sum() in [sum(xs) for xs in states("simulation", p)],
    **common,
)
COUNTING = """#include <cstdio>
__device__ long long calls;
__global__ void count(long long* to) { printf("call %lld\\n", *to = ++calls); }"""
counting = KernelPass("count", source=COUNTING, grid=1, block=1, args=lambda s, p: (s.calls,))
with_kernel = replace(simulation, passes=[counting, *simulation.passes[1:]])


def offer(n, p, out):
    keep_max(out.best, n * 7 % p.turns)


ranked = Sweep(offer, params=Params, items=lambda p: range(p.count), totals={"best": Max(int, top=9)})


def states(shape, p):
    """After each step."""
    xs = [0] * p.count
    for _ in range(p.steps if shape != "sweep" else 1):
        xs = [quickly_stirred(x + n, length(n, p)) for n, x in enumerate(xs)]
        yield (xs := [(x + sum(xs)) & MASK for x in xs] if shape == "simulation" else xs)
