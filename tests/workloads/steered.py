"""Host steps, and what they must give."""

import copy
import os
from dataclasses import dataclass

import numpy as np
from slicewise.kernels import HostPass, Kernel, KernelPass, Pass, Simulation, emit, finish

WORD = 2**32
stir, halve, gather, insist = (
    Kernel(f"programs/steered.cu:{name}") for name in ("stir", "halve", "gather", "insist")
)
BY_NAME = {"add": Kernel("programs/steered.cu:add_to")}


@dataclass(frozen=True)
class Params:
    rounds: int
    steps: int = 2


def begin(step, s, p, out):
    stir.set("multiplier", 7)
    s.x[:] = np.arange(6)


def shrinking(step, s, p, out):
    s.left[0] = 7
    while s.left[0]:
        blocks = int(s.left[0]).bit_length()
        print("step", step, "launches", blocks)
        stir[blocks, 2](s.x, p.rounds, s.x[0] % 5 + int(os.environ.get("STEERED_SALT", "0")))
        emit(out, step, blocks)
        halve((1,), (1,), args=(s.left,), stream=None)
    emit(out, step, stir.get("launches"))
    print("done")


def last(i, step, s, p, out):
    emit(out, -1, s.x[5])


STATE = {"x": (np.uint32, 6), "left": (np.uint32, 1)}
COMMON = {
    "params": Params,
    "state": STATE,
    "records": {"step": int, "value": int},
    "steps": lambda p: p.steps,
}
workload = Simulation([shrinking, Pass(last)], start=[begin], frames=["x"], extend="steps", **COMMON)


def model(rounds, steps):
    """The text, the records and the final `x`."""
    import numba

    @numba.njit
    def mixed(x):
        for _ in range(rounds):
            x = ((x * 7 + 12345) ^ (x >> 3)) & 0xFFFFFFFF
        return x

    xs, lines, records = list(range(6)), [], []
    for step in range(steps):
        for blocks in (3, 2, 1):
            salt = xs[0] % 5
            xs[: 2 * blocks] = [mixed((x + salt) % WORD) for x in xs[: 2 * blocks]]
            lines += [f"step {step} launches {blocks}", *(f"{n} has {xs[n]}" for n in range(2 * blocks))]
            records.append((step, blocks))
        lines.append("done")
        records += [(step, 103 + 3 * step), (-1, xs[5])]
    return lines, records, xs


def many_short(step, s, p, out):
    for n in range(p.rounds):
        BY_NAME["add"](s.x, n, grid=(2, 3), block=1)
        emit(out, n, s.x[5] if n % 50 == 0 else 0)
        print(n)
    if step == 1:
        finish(out)


short = Simulation(many_short, **COMMON | {"steps": None})


def assigning(step, s, p, out):
    assign(s)
    s.rows[:] = [s.a[2].ptr, s.b.ptr]
    gather((1,), (2,), (s.found, s.rows))


def assign(s):
    """It means the same to NumPy's arrays."""
    s.a[:] = np.arange(12).reshape(3, 4)
    old = copy.deepcopy(s.a), copy.copy(s.a)
    s.a[0] += 1
    s.b[:] = 2 * s.a - old[0] - old[1] + s.a
    s.a[1] = 9
    s.a[:, ::-2] += 100
    s.b[1:] = s.b[:-1]
    s.b[s.b > 6] = s.a.max()
    s.b.T[0] = s.a[:, 1]
    s.a.ravel()[5:7].fill(sum(s.b[0]))
    views = s.a.transpose()[:2], s.a.diagonal(1), s.a.view(np.int32)[1, 1:], s.a.real.swapaxes(0, 1)[3]
    s.a[:] += 3
    views[0][1] = views[1] + views[2] + views[3]
    s.real[:] = -0.25
    s.real[:2].view(complex).imag[:] = 4
    s.real[-1] = s.a[-1, -1] / 2
    s.bytes[1:4] = 200 + s.a[:0].sum()
    s.bodies["visits"] = s.a[0, :2]
    s.bodies[1] = 2.5, s.bodies[1]["visits"] + 1
    s.bodies[0]["mass"] = 1


ARRAYS = {"a": (np.uint32, (3, 4)), "b": (np.uint32, (3, 4)), "real": (float, 3), "bytes": (np.uint8, 5)}
ARRAYS["bodies"] = np.dtype([("mass", "f8"), ("visits", "i4")], align=True), 2
assignments = Simulation(assigning, state=ARRAYS | {"rows": (np.uint64, 2), "found": (np.uint32, 2)}, steps=1)


def failing_step(step, s, p, out):
    print("before")
    insist[1, 1](s.x)
    print("after")
    raise ValueError("this comes second")


failing = Simulation(failing_step, state=STATE, steps=1)


def doubling(step, s, p, stream):
    if stream is None:
        s.x[:] *= 2
    else:
        import cupy

        with cupy.cuda.Stream.from_external(stream):
            cupy.asarray(s.x)[:] *= 2


adding = KernelPass("programs/steered.cu:add_to", grid=6, block=1, args=lambda step, s, p: (s.x, step))
beside_a_host_pass = Simulation([adding, HostPass(doubling)], **COMMON)


def printing(step, s, p, stream):
    import cupy

    cupy.RawKernel('extern "C" __global__ void say() { printf("from a host pass\\n"); }', "say")(
        (1,), (1,), ()
    )


long_stir = KernelPass(
    "programs/steered.cu:stir",
    grid=3,
    block=2,
    args=lambda s, p: (s.x, p.rounds, 0),
    to_symbols=lambda s, p: {"multiplier": 7},
)
after_a_printing_module = Simulation([HostPass(printing), long_stir], **COMMON)
only_short_passes = Simulation([adding], **COMMON)
