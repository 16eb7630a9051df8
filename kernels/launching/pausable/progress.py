"""Estimates the share done of a paused launch, from its finished blocks and a sample of its saved threads."""

import math
from functools import cache
from statistics import fmean

import numpy as np

from ...errors import DeviceError
from ...ptx.progress.counters import OUTSIDE
from ...ptx.progress.position import NOT_KNOWN, Share, ThreadPosition
from ...ptx.progress.values import Unknown
from ..backends.machine import Machine
from .loaded import Launch, PausedBlocks
from .reports import coordinates

SAMPLES = 128  # Threads.
MOST_DOUBT = 0.1  # A figure that may be short by more is given only once it is larger than its doubt.


def share_done(machine: Machine, launch: Launch, paused: PausedBlocks) -> float | None:
    """From 0 to 1, or None if too little is known. Each block counts the same, and a part in doubt as not done."""
    pausable, count = launch.kernel.pausable, len(paused.numbers)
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

    def of_block(row: int) -> Share:
        words = paused.contents[row, layout.shared_bytes :][: 4 * threads * layout.thread_words]
        words, shares = words.copy().view("<u4").reshape(-1, threads), list[Share]()
        for thread in _sample(np.flatnonzero(is_in_loop[words[0]]).tolist(), max(1, SAMPLES // count), row):
            specials = _special_registers(launch, int(paused.numbers[row]), thread)
            position = ThreadPosition(pausable.counters, specials, words[:, thread].tolist(), read)
            shares.append(position.share())
        return _mean(shares)

    least, doubt = _mean([of_block(row) for row in _sample(np.argsort(paused.numbers).tolist(), SAMPLES, 0)])
    least, doubt = (paused.started - count + count * least) / launch.blocks, count * doubt / launch.blocks
    return least if doubt <= max(MOST_DOUBT, least) else None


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
