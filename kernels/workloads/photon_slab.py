"""Light through a scattering slab, by weighted Monte Carlo, from a beam at normal incidence.

The defaults are van de Hulst's slab: albedo 0.9, optical thickness 2, g = 0.75. Only a photon's
depth and the cosine of its direction matter, so nothing else is followed.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import Sum, Sweep, add, random_stream, uniform

# Roulette: of the photons fainter than this, one in ten lives on, ten times as bright.
FAINT, SURVIVAL = 1e-4, 0.1


@dataclass(frozen=True)
class Params:
    photons: int = 10_000_000
    seed: np.uint64 = np.uint64(0)  # noqa: RUF009
    mu_a: float = 10.0  # absorption, per cm
    mu_s: float = 90.0  # scattering, per cm
    g: float = 0.75  # mean cosine of Henyey-Greenstein scattering
    thickness: float = 0.02  # cm
    refractive_index: float = 1.0  # relative to the outside

    def __post_init__(self) -> None:
        rules = {
            "photons >= 0": self.photons >= 0,
            "mu_a >= 0, mu_s >= 0 and a finite mu_a + mu_s > 0": (
                self.mu_a >= 0 and self.mu_s >= 0 and 0 < self.mu_a + self.mu_s < math.inf
            ),
            "-1 < g < 1": -1 < self.g < 1,
            "thickness > 0": self.thickness > 0,
            "mu_a > 0 in an endless slab": self.mu_a > 0 or self.thickness < math.inf,
            "a finite refractive_index >= 1": 1 <= self.refractive_index < math.inf,
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise ValueError(f"expected {broken[0]}.")


def fresnel(inside: float, index: float) -> float:
    """The share of unpolarised light that the surface turns back, by the cosine of its angle inside."""
    if index == 1.0:
        return 0.0
    outside_squared = 1.0 - index * index * (1.0 - inside * inside)
    if outside_squared <= 0.0:
        return 1.0
    outside = math.sqrt(outside_squared)
    s = (index * inside - outside) / (index * inside + outside)
    p = (inside - index * outside) / (inside + index * outside)
    return 0.5 * (s * s + p * p)


def scatter(cosine: float, g: float, stream: Any) -> float:
    turn = 2.0 * uniform(stream) - 1.0
    if abs(g) > 1e-6:
        ratio = (1.0 - g * g) / (1.0 + g * turn)
        turn = (1.0 + g * g - ratio * ratio) * (0.5 / g)
    sines = math.sqrt(max(0.0, (1.0 - cosine * cosine) * (1.0 - turn * turn)))
    return cosine * turn + sines * math.cos(math.pi * uniform(stream))


def follow(p: Params, stream: Any) -> tuple[float, float]:
    """The weight that one photon takes out through the front, and through the back."""
    specular = fresnel(1.0, p.refractive_index)
    free_path, albedo = 1.0 / (p.mu_a + p.mu_s), p.mu_s / (p.mu_a + p.mu_s)
    depth, cosine, weight = 0.0, 1.0, 1.0 - specular
    while True:
        depth -= cosine * free_path * math.log(uniform(stream))
        while depth < 0.0 or depth > p.thickness:
            turned_back = fresnel(abs(cosine), p.refractive_index)
            if turned_back == 0.0 or uniform(stream) > turned_back:
                return (specular + weight, 0.0) if depth < 0.0 else (specular, weight)
            depth, cosine = -depth if depth < 0.0 else 2.0 * p.thickness - depth, -cosine
        weight *= albedo
        if weight < FAINT:
            if weight == 0.0 or uniform(stream) > SURVIVAL:
                return specular, 0.0
            weight /= SURVIVAL
        cosine = scatter(cosine, p.g, stream)


def visit(photon: int, p: Params, out: Any) -> None:
    reflected, transmitted = follow(p, random_stream(p.seed, photon))
    add(out.reflected, reflected)
    add(out.reflected_squares, reflected * reflected)
    add(out.transmitted, transmitted)
    add(out.transmitted_squares, transmitted * transmitted)


def summary(results: Any, p: Params) -> dict[str, float]:
    figures = {}
    for figure, total in (("reflectance", "reflected"), ("transmittance", "transmitted")):
        mean = results.totals[total] / results.done
        variance = max(0.0, results.totals[f"{total}_squares"] / results.done - mean * mean)
        figures[figure] = mean
        figures[f"{figure}_error"] = (
            math.sqrt(variance / (results.done - 1)) if results.done > 1 else math.nan
        )
    return figures


workload = Sweep(
    visit,
    params=Params,
    items=lambda p: range(p.photons),
    totals={
        "reflected": Sum(float),
        "reflected_squares": Sum(float),
        "transmitted": Sum(float),
        "transmitted_squares": Sum(float),
    },
    summary=summary,
    extend="photons",
    version=1,
)
