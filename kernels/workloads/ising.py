"""The Ising model on a periodic square lattice, by checkerboard Metropolis, from all spins up.

A spin is one bit, set if it is down. `spins[colour, row]` holds the sites of that row whose `row + column` has
the parity `colour`, 64 to a word, from the lowest bit. Integers alone decide each flip, so every device gives
the same lattice.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import Pass, Simulation, Sum, add, emit, popcount, random_bits, random_stream, total_of

u32, u64 = np.uint32, np.uint64
ZERO, ONE, ALL, TOP = u64(0), u64(1), u64(2**64 - 1), u32(2**31)
LARGEST_PICTURE = 1024
SETTLING = 0.1  # The share of the measurements that the summary leaves out.


@dataclass(frozen=True)
class Params:
    size: int = 256
    temperature: float = 2.0
    sweeps: int = 100_000
    seed: np.uint64 = np.uint64(0)  # noqa: RUF009
    measure_every: int = 10
    frame_every: int = 0  # A frame is the lattice's top left corner, as +1 and -1.
    # The chances, out of 2^32, of a flip that costs 4 and of one that costs 8.
    chance_4: np.uint32 = field(init=False)
    chance_8: np.uint32 = field(init=False)

    def __post_init__(self) -> None:
        if self.size < 4 or self.size % 2 or self.size > 2**20:
            raise ValueError(f"expected an even size from 4 to 2**20, not {self.size}.")
        if not self.temperature > 0:
            raise ValueError(f"expected a temperature above 0, not {self.temperature}.")
        if self.sweeps < 1 or self.measure_every < 1 or self.frame_every < 0:
            raise ValueError("expected sweeps >= 1, measure_every >= 1 and frame_every >= 0.")
        for cost in (4, 8):
            object.__setattr__(
                self, f"chance_{cost}", min(2**32 - 1, round(2**32 * math.exp(-cost / self.temperature)))
            )


def words_in_a_row(size: int) -> int:
    return (size // 2 + 63) // 64


def last_bit(word: Any, size: int) -> Any:
    """The highest bit of this word that is a site."""
    return u64((size // 2 - 1) % 64 if word == words_in_a_row(size) - 1 else 63)


def broken_bonds(spins: Any, colour: int, row: Any, word: Any, size: int) -> tuple[Any, Any, Any, Any]:
    """For each of the four neighbours, the sites of this word that differ from it."""
    other, last = 1 - colour, words_in_a_row(size) - 1
    beside = spins[other, u64(row), u64(word)]
    if (row + colour) & 1:
        further = spins[other, u64(row), u64(0 if word == last else word + 1)]
        shifted = beside >> ONE | (further & ONE) << last_bit(word, size)
    else:
        before = last if word == 0 else word - 1
        shifted = beside << ONE | spins[other, u64(row), u64(before)] >> last_bit(before, size)
    above = spins[other, u64(size - 1 if row == 0 else row - 1), u64(word)]
    below = spins[other, u64(0 if row == size - 1 else row + 1), u64(word)]
    own, sites = spins[colour, u64(row), u64(word)], ALL >> u64(63) - last_bit(word, size)
    return own ^ above, own ^ below, own ^ beside, (own ^ shifted) & sites


def two_bits(race: Any, p: Params, out: Any) -> Any:
    """The next two bits of `lucky`'s comparison, which take one block of Philox."""
    won, undecided, cost_4, cost_8, chance_4, chance_8 = race
    stream = random_stream(p.seed, out)
    for _ in range(2):
        chance = (cost_4 if chance_4 & TOP else ZERO) | (cost_8 if chance_8 & TOP else ZERO)
        drawn = random_bits(stream)
        won, undecided = won | undecided & chance & ~drawn, undecided & ~(chance ^ drawn)
        chance_4, chance_8 = u32(chance_4 << u32(1)), u32(chance_8 << u32(1))
    return won, undecided, cost_4, cost_8, chance_4, chance_8


def six_bits(race: Any, p: Params, out: Any) -> Any:
    return two_bits(two_bits(two_bits(race, p, out), p, out), p, out)


def lucky(cost_4: Any, cost_8: Any, p: Params, out: Any) -> Any:
    """Which of these sites draw a 32-bit number below their chance.

    All 64 are compared at once, a bit at a time from the top. Each bit decides half of the undecided.
    """
    race = ZERO, cost_4 | cost_8, cost_4, cost_8, p.chance_4, p.chance_8
    # A warp's 2,048 sites nearly always need twelve bits. Written out, their chances are constants.
    race, bits = six_bits(six_bits(race, p, out), p, out), u32(12)
    while race[1] != ZERO and bits < 32:
        race, bits = two_bits(race, p, out), u32(bits + 2)
    return race[0]


def update(spins: Any, colour: int, row: Any, word: Any, p: Params, out: Any) -> None:
    a, b, c, d = broken_bonds(spins, colour, row, word, p.size)
    some, free = a | b | c | d, (a | b) & (c | d) | a & b | c & d  # With two or more, a flip costs nothing.
    sites = ALL >> u64(63) - last_bit(word, p.size)
    spins[colour, u64(row), u64(word)] ^= free | lucky(some & ~free, sites & ~some, p, out)


def update_even(index: Any, sweep: int, s: Any, p: Params, out: Any) -> None:
    update(s.spins, 0, index[0], index[1], p, out)


def update_odd(index: Any, sweep: int, s: Any, p: Params, out: Any) -> None:
    update(s.spins, 1, index[0], index[1], p, out)


def measure(index: Any, sweep: int, s: Any, p: Params, out: Any) -> None:
    row, word = index
    a, b, c, d = broken_bonds(s.spins, 0, row, word, p.size)  # Every bond has one even end.
    add(out.broken, popcount(a) + popcount(b) + popcount(c) + popcount(d))
    add(out.down, popcount(s.spins[0, row, word]) + popcount(s.spins[1, row, word]))


def record(index: int, sweep: int, s: Any, p: Params, out: Any) -> None:
    sites = p.size * p.size
    emit(out, sweep + 1, 2 * (total_of(out.broken) - sites) / sites, (sites - 2 * total_of(out.down)) / sites)


def draw(row: int, sweep: int, s: Any, p: Params, out: Any) -> None:
    for column in range(s.picture.shape[1]):
        down = s.spins[(row + column) % 2, row, column // 128] >> u64(column // 2 % 64) & ONE
        s.picture[row, column] = -1 if down else 1


def mean_and_error(series: Any) -> tuple[float, float]:
    """The error allows for correlation: it sums the autocorrelation over Madras and Sokal's window."""
    if len(series) < 2:
        return float(series.mean()) if len(series) else math.nan, math.nan
    spectrum = np.fft.rfft(series - series.mean(), 2 * len(series))
    covariance = np.fft.irfft(abs(spectrum) ** 2)[: len(series) // 2] / len(series)
    sums = 2 * np.cumsum(covariance) - covariance[0]  # The variance times twice the autocorrelation time.
    wide_enough = np.flatnonzero(np.arange(len(sums)) * covariance[0] >= 5 * sums)
    total = sums[wide_enough[0]] if len(wide_enough) else sums.max()
    return float(series.mean()), math.sqrt(max(total, covariance[0]) / len(series))


def summary(results: Any, p: Params) -> dict[str, float]:
    """For each spin. The magnetisation is the mean of its absolute value."""
    figures = {}
    for name in ("energy", "magnetisation"):
        series = results.records[name][int(SETTLING * results.records.rows) :]
        series = abs(series) if name == "magnetisation" else series
        group = len(series) // 2**18 + 1  # Means of groups keep the transform quick.
        means = series[len(series) % group :].reshape(-1, group).mean(axis=1)
        figures[name], figures[f"{name}_error"] = mean_and_error(means)
    return figures


def lattice(p: Params) -> tuple[int, int]:
    return p.size, words_in_a_row(p.size)


def picture_size(p: Params) -> int:
    return min(p.size, LARGEST_PICTURE) if p.frame_every else 1


workload = Simulation(
    [
        Pass(update_even, over=lattice),
        Pass(update_odd, over=lattice),
        Pass(measure, over=lattice, every=lambda p: p.measure_every),
        Pass(record, every=lambda p: p.measure_every),
        Pass(draw, over=picture_size, every=lambda p: p.frame_every or 2**39),
    ],
    params=Params,
    steps=lambda p: p.sweeps,
    state=lambda p: {"spins": (np.uint64, (2, *lattice(p))), "picture": (np.int8, (picture_size(p),) * 2)},
    step_totals={"broken": Sum(int), "down": Sum(int)},
    records={"sweep": np.int64, "energy": np.float64, "magnetisation": np.float64},
    frames=["picture"],
    frame_every=lambda p: p.frame_every,
    summary=summary,
    extend="sweeps",
    version=1,
)
