"""What the measurements mean, as pure functions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...kernels.launching.backends.machine import Fill

TOLERANCE = 0.1  # An interruption costs far more than this, and ordinary jitter far less.
THROTTLED = 0.9
WARP = 32


@dataclass(frozen=True)
class Clean:
    value: float
    spread: float  # Half the range of the middle two thirds of the undisturbed samples, over the value.
    disturbed: float  # The share of the samples.


def clean(samples: Sequence[float]) -> Clean:
    """Interruptions only ever add time, so the undisturbed samples are those near the fastest few."""
    values = np.array(samples)
    kept = values[values <= np.percentile(values, 5) * (1 + TOLERANCE)]
    low, middle, high = np.percentile(kept, [16, 50, 84]).tolist()
    return Clean(middle, (high - low) / 2 / middle, 1 - len(kept) / len(values))


def rate_on(scaling: Mapping[int, float], processors: int) -> float:
    """Between the counts measured, by interpolation. Beyond them, growing as the rate did from the last but one."""
    counts, rates = np.log(list(scaling)), np.log(list(scaling.values()))
    wanted = np.log(processors)
    if wanted < counts[0] or len(counts) == 1:
        return float(np.exp(rates[0] + wanted - counts[0]))
    growth = np.clip((rates[-1] - rates[-2]) / (counts[-1] - counts[-2]), 0, 1)
    return float(np.exp(np.interp(wanted, counts, rates) + growth * max(0, wanted - counts[-1])))


def advice(fill: Fill, floats: frozenset[int], width: int, unit: str, has_arrays: bool) -> list[str]:
    """`width` is how many threads the workload could use at once, and `unit` what it has that many of."""
    found = []
    if (busy := -(-width // WARP)) < fill.multiprocessors:
        found.append(
            f"{width:,} {unit} keep {busy} of {fill.multiprocessors} multiprocessors busy, at most. "
            f"{fill.multiprocessors * 4 * WARP:,} would take about as long."
        )
    elif width < fill.threads / 2:
        found.append(
            f"{width:,} {unit} fill {width / fill.threads:.0%} of the {fill.threads:,} threads that fit at once."
        )
    if fill.local_bytes and has_arrays:
        found.append(
            f"Each thread keeps {fill.local_bytes:,} bytes in local memory, which is slower than registers. An array "
            "stays in registers only if it is small and every index of it is a constant."
        )
    elif fill.local_bytes > 64:  # Less is the scratch space of sine and cosine, which is rarely touched.
        found.append(
            f"Each thread spills {fill.local_bytes:,} bytes to local memory. Keep fewer values alive at once."
        )
    if fill.occupancy < 0.25:
        found.append(
            f"With {fill.registers} registers a thread, only {fill.occupancy:.0%} of the GPU's threads fit. That slows "
            "a kernel which waits for memory."
        )
    if floats == {32, 64}:
        found.append(
            "The code has both float32 and float64. A plain literal makes a float32 a float64, so if that is not "
            f"meant, write np.float32(0.5) for 0.5. Here float64 costs {fill.float64_cost} times as much."
        )
    elif 64 in floats and fill.float64_cost > 4:
        found.append(
            f"The code computes in float64, which here costs {fill.float64_cost} times as much as float32."
        )
    return found


def clock_advice(hertz: Sequence[float], top_hertz: float, causes: Sequence[str]) -> list[str]:
    if not hertz or (np.median(hertz) >= THROTTLED * top_hertz and not causes):
        return []
    because = f", because of {' and '.join(causes)}" if causes else ""
    return [
        f"The GPU ran at {np.median(hertz) / 1e6:,.0f} of its {top_hertz / 1e6:,.0f} MHz{because}. "
        "The figure in cycles depends less on that than the one in time."
    ]
