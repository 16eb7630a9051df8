"""Finds a random stream that two steps, or the turns of a loop, all take from its beginning.

In CUDA a generator's state goes on from launch to launch, so `random_stream(seed, i)` looks like the port of
`curand_init(seed, i, ...)`. But it gives the same draws at every step.
"""

import linecache
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType

from ...faults import CodeFault, FaultKind
from ...language.randomness import stream_watcher

# In a row, at one line and within one call. That is a loop, and not a helper that is asked twice.
REPEATS = 3


@dataclass
class StreamWatcher:
    step: int | None = None  # The one that is running. A sweep has none.
    fault: CodeFault | None = None  # The first repeat.
    _first_steps: dict[tuple[int, int], int] = field(default_factory=dict)
    _latest: dict[tuple[str, int], list[tuple[int, int]]] = field(default_factory=dict)  # By file and line.

    def begin_call(self) -> None:
        self._latest.clear()

    def begin(self, seed: int, number: int, caller: FrameType) -> None:
        stream, (file, line) = (seed, number), (caller.f_code.co_filename, caller.f_lineno)
        latest = self._latest[file, line] = [*self._latest.get((file, line), ()), stream][-REPEATS:]
        if self.step is not None and (first := self._first_steps.setdefault(stream, self.step)) != self.step:
            when = " and ".join(
                "in the start" if n < 0 else f"in step {n}" for n in sorted((first, self.step))
            )
        elif latest == [stream] * REPEATS:
            when = "in each turn of a loop"
        else:
            return
        self.fault = self.fault or CodeFault(
            FaultKind.SAME_DRAWS,
            f"The same random numbers are drawn {when}, at {file}, line {line}:\n"
            f"    {linecache.getline(file, line).strip()}\n"
            f"random_stream({seed}, {number}) starts from its beginning at each call. Write "
            "random_stream(seed, out), which never repeats itself.",
        )


@contextmanager
def watching_streams() -> Iterator[StreamWatcher]:
    watcher = StreamWatcher()
    token = stream_watcher.set(watcher)
    try:
        yield watcher
    finally:
        stream_watcher.reset(token)
