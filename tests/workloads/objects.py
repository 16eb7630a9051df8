"""Kernels that keep a tree of objects on the device's heap, and walk it by recursion and virtual calls."""

from dataclasses import dataclass

import numba
import numpy as np
from slicewise.kernels import KernelPass, Simulation, SpanKernel, Sum, Sweep

SOURCE = """
#include <cooperative_groups.h>
struct Node {
    __device__ virtual unsigned apply(unsigned x) const = 0;
};
struct Leaf : Node {
    unsigned turns;
    __device__ Leaf(unsigned turns) : turns(turns) {}
    __device__ unsigned apply(unsigned x) const override {
        for (unsigned n = 0; n < turns; n++) x = x * 5 + (x >> 7) + 1;
        return x;
    }
};
struct Fork : Node {
    const Node *left, *right;
    __device__ Fork(const Node* left, const Node* right) : left(left), right(right) {}
    __device__ unsigned apply(unsigned x) const override { return right->apply(left->apply(x)) + x; }
};

__global__ void plant(Node** root, unsigned turns) { *root = new Leaf(turns); }
__global__ void grow(Node** root) { *root = new Fork(*root, new Leaf(1)); }
__global__ void walk(Node** root, unsigned* x) {
    auto grid = cooperative_groups::this_grid();
    unsigned next = (*root)->apply(x[(grid.thread_rank() + 2) % grid.size()]);
    grid.sync();
    x[grid.thread_rank()] = next;
}
__global__ void both(unsigned first, unsigned turns, unsigned long long* total) {
    Node *leaf = new Leaf(turns), *fork = new Fork(leaf, leaf);
    atomicAdd(total, fork->apply(first + blockIdx.x));
}
"""


@dataclass(frozen=True)
class Params:
    turns: int


@numba.njit
def leaf(x, turns):
    for _ in range(turns):
        x = (x * 5 + (x >> 7) + 1) % 2**32
    return x


def tree(x, depth, turns):
    return (leaf(tree(x, depth - 1, turns), 1) + x) % 2**32 if depth else leaf(x, turns)


workload = Simulation(
    [
        KernelPass("grow", source=SOURCE, grid=1, block=1, args=lambda s, p: (s.root,)),
        KernelPass("walk", source=SOURCE, grid=3, block=1, args=lambda s, p: (s.root, s.x)),
    ],
    start=[
        KernelPass("plant", source=SOURCE, grid=1, block=1, args=lambda s, p: (s.root, p.turns), heap=2**22)
    ],
    params=Params,
    state={"root": (np.uint64, 1), "x": np.arange(3, dtype=np.uint32)},
    steps=2,
)

spans = Sweep(
    SpanKernel(
        "both",
        source=SOURCE,
        block=1,
        span=2,
        args=lambda span, s, p: (span.start, p.turns, s.total),
        buffers={"total": (np.uint64, 1)},
    ),
    params=Params,
    items=range(4),
    totals={"total": Sum(int)},
)
