"""Complex sums of values whose magnitudes lie too far apart for any float sum to be right."""

import numpy as np
from slicewise.kernels import Pass, Simulation, Sum, add, total_of

_draws = np.random.default_rng(5)
_parts = _draws.normal(size=(2, 1000)) * 10.0 ** _draws.integers(-40, 40, (2, 1000))
Z = _parts[0] + 1j * _parts[1]
Z = np.concatenate([Z, -Z[np.abs(Z) > 1]])


def gather(i, step, s, p, out):
    z = Z[i] * (1 << step)
    add(out.amplitude, z)
    add(out.calls, 1)
    add(out.mode, z)
    add(out.mixed, True)
    add(out.mixed, 0.5)
    add(out.mixed, np.complex64(1j))


def keep(_, step, s, p, out):
    s.seen[step], s.counted[step] = total_of(out.mode), total_of(out.mixed)


workload = Simulation(
    [Pass(gather, over=len(Z)), Pass(keep)],
    state={"seen": (complex, 3), "counted": (complex, 3)},
    steps=3,
    step_totals={"mode": Sum(complex), "mixed": Sum(complex)},
    totals={"amplitude": Sum(complex), "calls": Sum(int)},
    summary=lambda results, p: {"again": results.totals["amplitude"]},
)
