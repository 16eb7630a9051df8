"""Where the light of a point source is absorbed, in 256 x 256 x 256 voxels.

slicewise run examples/dose.py dose.zarr -p photons=1e8
"""

import math
from dataclasses import dataclass

from slicewise.kernels import Sum, Sweep, add, random_stream, uniform

FAINT, SURVIVAL = 1e-4, 0.1  # Of the photons fainter than this, one in ten lives on, ten times as bright.


@dataclass(frozen=True)
class Params:
    photons: int = 1_000_000
    voxels: int = 256  # along each edge
    edge: float = 4.0  # cm
    mu_a: float = 1.0  # absorption, per cm
    mu_s: float = 10.0  # isotropic scattering, per cm
    seed: int = 0


def visit(photon, p, out):
    stream = random_stream(p.seed, photon)
    free_path, absorbed = p.voxels / p.edge / (p.mu_a + p.mu_s), p.mu_a / (p.mu_a + p.mu_s)
    x = y = z = p.voxels / 2
    weight = 1.0
    while True:
        length = -free_path * math.log(uniform(stream))
        cosine, turn = 2 * uniform(stream) - 1, math.tau * uniform(stream)
        across = length * math.sqrt(1 - cosine * cosine)
        x, y, z = x + across * math.cos(turn), y + across * math.sin(turn), z + length * cosine
        if not (0 <= x < p.voxels and 0 <= y < p.voxels and 0 <= z < p.voxels):
            return
        add(out.dose, (int(x), int(y), int(z)), weight * absorbed)
        weight *= 1 - absorbed
        if weight < FAINT:
            if uniform(stream) > SURVIVAL:
                return
            weight /= SURVIVAL


workload = Sweep(
    visit,
    params=Params,
    items=lambda p: range(p.photons),
    totals=lambda p: {"dose": Sum(float, shape=(p.voxels,) * 3, resolution=1e-9)},
    extend="photons",
)
