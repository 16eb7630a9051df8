"""Kernels of programs/whole.cu among other passes, and what they must give."""

from dataclasses import dataclass, field

import numpy as np
from slicewise.kernels import HostPass, KernelPass, Pass, Simulation, Sum, add, emit, total_of

BODY = np.dtype([("mass", "f8"), ("position", "f4", 3), ("visits", "i4")], align=True)
BLOCKS, THREADS = 3, 2
OFFSETS = 10, 20, 30, 40


@dataclass(frozen=True)
class Params:
    rounds: int
    steps: int = 2
    multiplier: int = 7
    seeds: np.ndarray = field(default_factory=lambda: np.array([1, 2, 3, 4], np.uint32))


def launch(name, **options):
    return KernelPass(f"programs/whole.cu:{name}", defines=lambda p: {"MULTIPLIER": p.multiplier}, **options)


def bodies():
    return np.array([(1, (n + 1, 0, 0), 100) for n in range(2)], BODY)


def before(i, step, s, p, out):
    add(out.visits, s.bodies[i].visits)
    add(out.passes, 1)
    emit(out, step, -1)


def after(i, step, s, p, out):
    emit(out, total_of(out.visits), s.x[i])


def nothing(step, s, p, stream):
    pass


def is_whole(s, p):
    """In the midst of a step, the bodies are ahead of the count."""
    return s.bodies["visits"][0] - 100 == (s.calls[0] - 1000) // (BLOCKS * THREADS)


workload = Simulation(
    [
        Pass(before, over=2),
        launch("visit", grid=1, block=4, args=lambda s, p: (s.bodies, len(s.bodies))),
        HostPass(nothing),
        launch(
            "work::walk<uint32_t>",
            grid=BLOCKS,
            block=THREADS,
            args=lambda step, s, p: (s.x, {"rounds": p.rounds, "seeds": p.seeds, "scale": (0.5, 2)}, 2, step),
            from_symbols=lambda s, p: {"calls": s.calls},
        ),
        Pass(after, over=BLOCKS * THREADS),
    ],
    start=[
        launch(
            "visit",
            grid=1,
            block=1,
            args=lambda s, p: (None, 0),
            to_symbols=lambda s, p: {"offsets": OFFSETS},
        )
    ],
    params=Params,
    state=lambda p: {"x": (np.uint32, BLOCKS * THREADS), "bodies": bodies(), "calls": (np.uint64, 1)},
    steps=lambda p: p.steps,
    step_totals={"visits": Sum(int)},
    totals={"passes": Sum(int)},
    records={"first": int, "second": int},
    frames=["bodies"],
    check=is_whole,
    extend="steps",
)

failing = Simulation(
    [launch("failing", grid=1, block=2, args=lambda s, p: (s.x, p.rounds))],
    params=Params,
    state={"x": (np.uint32, 2)},
    steps=1,
)


def scribbling(target, at):
    kernel = launch("scribble", grid=1, block=1, args=lambda s, p: (target(s), at))
    return Simulation([kernel], params=Params, state={"x": (np.float32, 2)}, steps=1)


writes_to_a_table = scribbling(lambda s: np.zeros(4, np.float32), 0)
out_of_bounds = scribbling(lambda s: s.x, 2**32)


def model(rounds, steps, multiplier=7):
    """The text, the records and the final `x`."""
    import numba

    @numba.njit
    def mixed(x, count):
        for _ in range(count):
            x = ((x * multiplier + 12345) ^ (x >> 3)) & 0xFFFFFFFF
        return x

    xs, lines, records = [0] * (BLOCKS * THREADS), [], []
    for step in range(steps):
        for me, x in enumerate(xs):
            x = (x + 1 + me % 4 + OFFSETS[me % 4] + 2) % 2**32
            for i in (0, rounds // 2):
                lines.append(f"step {step} thread {me} at {i}: {mixed(x, 1):08x}")
                x = mixed(x, rounds // 2)
            xs[me] = 2 * x % 2**32
        records += [(step, -1)] * 2 + [(200 + 3 * step, x) for x in xs]
    return lines, records, xs
