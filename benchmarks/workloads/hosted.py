"""Loops of launches that Python drives: as host steps, and as kernel passes with and without a host pass."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import HostPass, Kernel, KernelPass, Simulation

SOURCE = """
__device__ void mix(float* x, float* error, float dt, int turns) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float value = x[i];
    for (int turn = 0; turn < turns; turn++) value = value * value * 0.25f + dt;
    x[i] = value;
    if (!i) error[0] = value;
}

// The length of one is known from its arguments. That of the other depends on its data.
extern "C" __global__ void counted(float* x, float* error, float dt, int turns) { mix(x, error, dt, turns); }
extern "C" __global__ void uncounted(float* x, float* error, float dt, int turns) {
    mix(x, error, dt, turns + (int)error[1]);
}

extern "C" __global__ void advance(const float* a, float* b, int n, float dt) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float left = a[(i + n - 1) % n], right = a[(i + 1) % n];
    b[i] = 0.5f * (left + right) - 0.25f * dt * (right * right - left * left);
}"""
THREADS, BLOCK, CELLS = 2**22, 256, 2**16
KERNELS = {name: Kernel(name, source=SOURCE) for name in ("counted", "uncounted")}
STATE = {"x": (np.float32, THREADS), "error": (np.float32, 2)}


@dataclass(frozen=True)
class Params:
    steps: int
    kernel: str = "counted"
    turns: int = 0
    reads: bool = False


def launch(kernel, s, p):
    """CuPy runs this very code."""
    dt = 0.1 / (1 + float(s.error[0])) if p.reads else 0.1
    kernel((THREADS // BLOCK,), (BLOCK,), (s.x, s.error, np.float32(dt), np.int32(p.turns)))


def step(n, s, p, out):
    launch(KERNELS[p.kernel], s, p)


def nothing(n, s, p, stream):
    pass


def swapping(n, s, p):
    return (s.b, s.a, CELLS, 0.2) if n % 2 else (s.a, s.b, CELLS, 0.2)


advance = KernelPass("advance", source=SOURCE, grid=CELLS // BLOCK, block=BLOCK, args=swapping)
COMMON = {"params": Params, "steps": lambda p: p.steps}
CELL_STATE = {"a": np.linspace(1, 2, CELLS, dtype=np.float32), "b": (np.float32, CELLS)}

host_step = Simulation(step, state=STATE, **COMMON)
kernel_pass = Simulation([advance], state=CELL_STATE, **COMMON)
beside_host_pass = Simulation([HostPass(nothing), advance], state=CELL_STATE, **COMMON)
