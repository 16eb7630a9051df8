"""Estimates the share done of a paused launch, from its finished blocks and a sample of its saved threads."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from statistics import fmean

import numpy as np

from ...errors import DeviceError
from ...ptx.progress.counters import OUTSIDE
from ...ptx.progress.position import NOT_KNOWN, Share, ThreadPosition, spread, sums_between
from ...ptx.progress.turns import Allowance, ThreadLoops, TooCostly
from ...ptx.progress.values import Unknown
from ..backends.machine import Machine
from .loaded import Launch, PausedBlocks
from .reports import coordinates

FEW_THREADS, MOST_THREADS = 16, 128  # In a sample.
# The device waits while these are computed, and so many take some tenths of a second.
MOST_VALUES = 100_000
MOST_DOUBT = 0.1  # A figure that may be short by more is not given.


def share_done(machine: Machine, launch: Launch, paused: PausedBlocks) -> float | None:
    """From 0 to 1, or None if too little is known. A part in doubt counts as not done."""
    found, allowance = None, Allowance(MOST_VALUES)
    with suppress(TooCostly):
        found = _estimate(machine, launch, paused, FEW_THREADS, allowance)
        for_each = (MOST_VALUES - allowance.left) // FEW_THREADS + 1
        # Other threads may cost twice as much.
        if (samples := min(MOST_THREADS, allowance.left // (2 * for_each))) > FEW_THREADS:
            found = _estimate(machine, launch, paused, samples, allowance)
    return found


def _estimate(
    machine: Machine, launch: Launch, paused: PausedBlocks, samples: int, allowance: Allowance
) -> float | None:
    pausable, count, has_read_memory = launch.kernel.pausable, len(paused.numbers), False
    layout, threads = pausable.layout, math.prod(pausable.layout.block)
    is_in_loop = np.zeros(1 + len(pausable.places), bool)
    is_in_loop[[n for n, one in enumerate(pausable.counters.places, start=1) if one.loop != OUTSIDE]] = True

    @cache
    def read(name: str, offset: int, size: int) -> bytes:
        if name.isdigit():
            return launch.arguments[int(name)][offset : offset + size]
        try:
            address = offset + (machine.constant(launch.kernel.module, name) if name else 0)
            data = machine.read(address % 2**64, size).tobytes()
        except DeviceError:  # It may be read only on a way that the thread does not take.
            raise Unknown from None
        if len(data) < size:
            raise Unknown
        return data

    def read_for_weight(name: str, offset: int, size: int) -> bytes:
        nonlocal has_read_memory
        has_read_memory |= not name
        return read(name, offset, size)

    def of_block(row: int) -> Share:
        words = paused.contents[row, layout.shared_bytes :][: 4 * threads * layout.thread_words]
        words, shares = words.copy().view("<u4").reshape(-1, threads), list[Share]()
        for thread in _sample(np.flatnonzero(is_in_loop[words[0]]).tolist(), max(1, samples // count), row):
            specials = _special_registers(launch, int(paused.numbers[row]), thread)
            position = ThreadPosition(
                pausable.counters, words[:, thread].tolist(), launch.kernel.share is None
            )
            loops = ThreadLoops(pausable.counters, specials, read, allowance, position.constants)
            shares.append(position.share(loops))
            working.append(thread)
        return _mean(shares)

    def weight(block: int) -> float:
        """The cost of the longest of a few of its threads."""
        specials = (_special_registers(launch, block, one) for one in {0, threads - 1, *working[:1]})
        loops = (ThreadLoops(pausable.counters, one, read_for_weight, allowance) for one in specials)
        return max(one.cost_inside().instructions for one in loops)

    working, rows = list[int](), _sample(np.argsort(paused.numbers).tolist(), samples, 0)
    shares = {int(paused.numbers[row]): of_block(row) for row in rows}
    alike = _of_launch(launch, paused, shares, lambda block: 1) or NOT_KNOWN
    least, doubt = _of_launch(launch, paused, shares, weight) or alike
    if has_read_memory:  # The launch may have changed that since a block began.
        doubt = max(doubt, abs(least - alike.least))
    return least if doubt <= MOST_DOUBT else None


def _of_launch(
    launch: Launch, paused: PausedBlocks, shares: dict[int, Share], weight: Callable[[int], float]
) -> Share | None:
    """`shares` are those of some paused blocks, by number. It is None if no block has any weight."""

    def total(count: int, block: Callable[[int], int]) -> float:
        sample = spread(count) if count else []
        return sum(sums_between(sample, [weight(block(n)) for n in sample]))

    count = len(paused.numbers)
    ended_before = np.sort(paused.numbers).astype(np.int64) - np.arange(count)
    # Where all blocks run side by side, those that have ended tell nothing of when the others will.
    ended_count = paused.started - count if launch.blocks > launch.kernel.resident else 0
    ended = total(ended_count, lambda n: n + int(np.searchsorted(ended_before, n, "right")))
    waiting = total(launch.blocks - paused.started, lambda n: paused.started + n)
    weights = np.array([weight(block) * count / len(shares) for block in shares])
    if not (whole := ended + weights.sum() + waiting):
        return None
    least, doubt = weights @ np.reshape(list(shares.values()), (-1, 2))
    return Share(float((ended + least) / whole), float(doubt / whole))


def _special_registers(launch: Launch, block: int, thread: int) -> dict[str, int]:
    shape = launch.kernel.pausable.layout.block
    triples = {"tid": coordinates(thread, shape), "ntid": shape}
    triples |= {"ctaid": coordinates(block, launch.grid), "nctaid": launch.grid}
    found = {f"%{name}.{axis}": one[n] for name, one in triples.items() for n, axis in enumerate("xyz")}
    return found | {"%laneid": thread % 32, "WARP_SZ": 32}


def _sample(items: list[int], most: int, shift: int) -> list[int]:
    """At even steps, from one that `shift` scatters, so that blocks do not all give their first thread."""
    step = max(1, -(-len(items) // most))
    return items[shift * 37 % step :: step]


def _mean(shares: list[Share]) -> Share:
    return Share(*map(fmean, zip(*shares, strict=True))) if shares else NOT_KNOWN
