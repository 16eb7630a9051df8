"""Moves bytes between devices, pinned memory and the program's pageable memory."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from queue import SimpleQueue

import numpy as np

from ...errors import ResultError
from ...launching.backends.machine import ProgramMachine, Rectangle
from ..process import Process
from .memory import ProgramMemory
from .state import Allocation

STAGE = 2**21  # Pageable memory passes through pinned buffers of this size.
# Linux copies between processes more slowly than a program does within itself, so several threads share the work.
THREADS = min(6, os.cpu_count() or 1)


def plain(part: Rectangle, is_fill: bool = False) -> list[Rectangle]:
    """The same bytes, as rectangles that each have one row, or rows that fit in a stage."""
    if part.width == part.to_pitch and (is_fill or part.width == part.source_pitch):
        return [Rectangle(part.to, part.source, part.width * part.rows)]
    return (
        [part] if part.width <= STAGE or part.rows == 1 else [_rows(part, row, 1) for row in range(part.rows)]
    )


def split(part: Rectangle, most: int, is_fill: bool = False) -> tuple[Rectangle, Rectangle | None]:
    """Its first `most` bytes or fewer, and the rest. It must be `plain`."""
    if part.width * part.rows <= most:
        return part, None
    if part.rows == 1:
        rest = Rectangle(part.to + most, part.source + (0 if is_fill else most), part.width - most)
        return part._replace(width=most), rest
    count = most // part.width
    return _rows(part, 0, count), _rows(part, count, part.rows - count)


def _rows(part: Rectangle, first: int, count: int) -> Rectangle:
    return part._replace(
        to=part.to + first * part.to_pitch, source=part.source + first * part.source_pitch, rows=count
    )


def _stages(part: Rectangle | None) -> Iterator[Rectangle]:
    while part:
        first, part = split(part, STAGE)
        yield first


def _runs(theirs: int, pitch: int, stage: int, part: Rectangle) -> list[tuple[int, int, int]]:
    """The addresses in the program and in a stage, and the size, of each run of bytes that is contiguous in both."""
    if part.rows == 1 or pitch == part.width:
        return [(theirs, stage, part.width * part.rows)]
    return [(theirs + row * pitch, stage + row * part.width, part.width) for row in range(part.rows)]


class Copier:
    def __init__(self, process: Process, machines: Sequence[ProgramMachine], memory: ProgramMemory) -> None:
        self._process, self._machines, self._memory = process, machines, memory
        self._threads = ThreadPoolExecutor(THREADS, "slicewise-copy")
        self._staging, self._free_stages = machines[0].staging(THREADS * STAGE), SimpleQueue[int]()
        for number in range(THREADS):
            self._free_stages.put(self._staging.ctypes.data + number * STAGE)

    def close(self) -> None:
        self._threads.shutdown()

    def upload(self, address: int, data: bytes) -> None:
        to = self._memory.find(address)
        assert to
        to.writes += 1
        source = np.frombuffer(data, np.uint8).ctypes.data
        self._machines[to.device].copy(Rectangle(address, source, len(data)))

    def copy(self, part: Rectangle) -> None:
        to, source = self._memory.find(part.to), self._memory.find(part.source)
        if to:
            to.writes += 1
        if to and source and (to.is_on_host or source.is_on_host or to.device == source.device):
            self._machines[(source if to.is_on_host else to).device].copy(part)
        elif part.width * part.rows <= STAGE:
            self._stage(part, to, source)
        else:
            jobs = [self._threads.submit(self._stage, one, to, source) for one in _stages(part)]
            for job in wait(jobs).done:
                job.result()

    def _stage(self, part: Rectangle, to: Allocation | None, source: Allocation | None) -> None:
        stage, width, rows = self._free_stages.get(), part.width, part.rows
        try:
            if source:
                self._machines[source.device].copy(
                    Rectangle(stage, part.source, width, rows, width, part.source_pitch)
                )
            else:
                for run in _runs(part.source, part.source_pitch, stage, part):
                    self._process.copy_out(*run)
            if to:
                self._machines[to.device].copy(Rectangle(part.to, stage, width, rows, part.to_pitch, width))
            else:
                for run in _runs(part.to, part.to_pitch, stage, part):
                    self._process.copy_in(*run)
        except ProcessLookupError:
            raise
        except OSError:
            raise ResultError(
                f"The program copied {width * rows:,} bytes from {part.source:#x} to {part.to:#x}, and not all of that "
                "memory is its own. Check the pointers and the size that it gives to cudaMemcpy."
            ) from None
        finally:
            self._free_stages.put(stage)
