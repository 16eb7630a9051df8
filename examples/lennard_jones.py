"""A Lennard-Jones liquid at a fixed temperature: molecular dynamics with cell lists, in reduced units.

    slicewise run examples/lennard_jones.py liquid.zarr -p side=32

The defaults are a state point of NIST's Lennard-Jones Fluid Properties (NVT Monte Carlo of 500 atoms, cut off at 3 with
long-range corrections). There the potential energy of an atom is -5.5121(5), and the pressure is 0.007(2).
"""

import math
from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Pass, Simulation, SortPass, Sum, add, emit, normal, random_stream, total_of

CUTOFF = 3.0
REACH = 2  # Cells in a cutoff. Small cells fit its sphere more closely.
SETTLING = 0.25  # The share of the run that the summary leaves out.


@dataclass(frozen=True)
class Params:
    side: int = 12  # The cube root of the number of atoms.
    density: float = 0.776
    temperature: float = 0.85
    steps: int = 4000
    dt: float = 0.005
    friction: float = 2.0
    seed: int = 0

    def __post_init__(self):
        if cells_along(self) < 2 * REACH + 1:
            raise ValueError(f"The box must be {CUTOFF * (2 + 1 / REACH)} wide or more. Raise `side`.")


def atoms(p):
    return p.side**3


def box(p):
    return p.side / p.density ** (1 / 3)


def cells_along(p):
    return int(box(p) * REACH / CUTOFF)


def cell_along(x, p):
    """With both bounds, the compiler knows that sums and products of cells are small, and checks none."""
    return max(0, min(np.int32(x * (cells_along(p) / box(p))), cells_along(p) - 1))


def arrange(i, step, s, p, out):
    """A simple cubic lattice, which melts at once."""
    stream = random_stream(p.seed, out)
    for axis, site in enumerate((i % p.side, i // p.side % p.side, i // p.side**2)):
        s.x[axis, i] = (site + 0.5) * box(p) / p.side
        s.v[axis, i] = math.sqrt(p.temperature) * normal(stream)


def move(i, step, s, p, out):
    """Langevin dynamics: a kick, half a drift, the thermostat, and half a drift."""
    stream, kept, cell = random_stream(p.seed, out), math.exp(-p.friction * p.dt), 0
    for axis in range(3):
        kicked = s.v[axis, i] + p.dt * s.force[axis, i]
        v = kept * kicked + math.sqrt((1 - kept * kept) * p.temperature) * normal(stream)
        x = s.x[axis, i] + 0.5 * p.dt * (kicked + v)
        x += box(p) if x < 0 else -box(p) if x >= box(p) else 0.0
        if not 0 <= x <= box(p):
            raise ValueError("An atom crossed the whole box in one step. Lower `dt`.")
        s.x[axis, i], s.v[axis, i] = x, v
        cell = cell * cells_along(p) + cell_along(x, p)
    s.cell[i] = cell


def gather(slot, step, s, p, out):
    """With a copy of the positions in the order of the cells, neighbours are read from consecutive addresses."""
    for axis in range(3):
        s.sorted[axis, slot] = s.x[axis, s.order[slot]]


def image(cell, x, p):
    """For a cell that may lie beyond a wall: the one inside the box, and `x` as seen from there."""
    turns = -1 if cell < 0 else 1 if cell >= cells_along(p) else 0
    return cell - turns * cells_along(p), x - turns * box(p)


def interact(slot, step, s, p, out):
    n, (x, y, z) = cells_along(p), (s.sorted[0, slot], s.sorted[1, slot], s.sorted[2, slot])
    a, b, c = cell_along(x, p), cell_along(y, p), cell_along(z, p)
    fx = fy = fz = repulsion = attraction = 0.0
    for turn in range((2 * REACH + 1) ** 2):
        near_a, near_x = image(a + turn // (2 * REACH + 1) - REACH, x, p)
        near_b, near_y = image(b + turn % (2 * REACH + 1) - REACH, y, p)
        row, first = (near_a * n + near_b) * n, c - REACH
        while first <= c + REACH:  # A row of cells is one run of atoms, or two if it crosses a wall.
            near_c, near_z = image(first, z, p)
            length = max(1, min(c + REACH + 1 - first, n - near_c))  # So `first` has bounds too.
            other, end = np.uint32(s.starts[row + near_c]), np.uint32(s.starts[row + near_c + length])
            while other < end:
                dx, dy, dz = (
                    near_x - s.sorted[0, other],
                    near_y - s.sorted[1, other],
                    near_z - s.sorted[2, other],
                )
                squared = dx * dx + dy * dy + dz * dz
                if squared < CUTOFF**2 and other != slot:
                    inverse = 1 / squared
                    sixth = inverse * inverse * inverse
                    push = (48 * sixth - 24) * sixth * inverse
                    fx, fy, fz = fx + push * dx, fy + push * dy, fz + push * dz
                    repulsion, attraction = repulsion + sixth * sixth, attraction + sixth
                other = np.uint32(other + 1)
            first += length
    i = s.order[slot]
    s.force[0, i], s.force[1, i], s.force[2, i] = fx, fy, fz
    s.energy[i], s.virial[i] = 2 * (repulsion - attraction), 24 * repulsion - 12 * attraction


def measure(i, step, s, p, out):
    add(out.potential, s.energy[i])
    add(out.virials, s.virial[i])


def record(_, step, s, p, out):
    """Beyond the cutoff, the liquid is taken to be uniform."""
    tail = 8 / 3 * math.pi * p.density / CUTOFF**3
    energy = total_of(out.potential) / atoms(p) + tail * (CUTOFF**-6 / 3 - 1)
    excess = total_of(out.virials) / (3 * atoms(p)) + 2 * tail * (2 * CUTOFF**-6 / 3 - 1)
    emit(out, step + 1, energy, p.density * (p.temperature + excess))


def summary(results, p):
    settled = {name: results.records[name][int(SETTLING * results.records.rows) :] for name in COLUMNS}
    return {name: series.mean() for name, series in settled.items() if len(series)}


def state(p):
    return {
        **dict.fromkeys(("x", "v", "force", "sorted"), (float, (3, atoms(p)))),
        **dict.fromkeys(("energy", "virial"), (float, atoms(p))),
        **dict.fromkeys(("cell", "order"), (np.int32, atoms(p))),
        "starts": (np.int32, cells_along(p) ** 3 + 1),
    }


COLUMNS = {"energy": float, "pressure": float}

workload = Simulation(
    [
        Pass(move, over=atoms),
        SortPass("cell", order="order", starts="starts"),
        Pass(gather, over=atoms),
        Pass(interact, over=atoms),
        Pass(measure, over=atoms, every=10),
        Pass(record, every=10),
    ],
    start=[Pass(arrange, over=atoms)],
    params=Params,
    state=state,
    steps=lambda p: p.steps,
    step_totals={"potential": Sum(float), "virials": Sum(float)},
    records={"step": int, **COLUMNS},
    summary=summary,
    extend="steps",
)
