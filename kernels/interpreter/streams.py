"""Finds a random stream that two steps both take from its beginning.

In CUDA a generator's state goes on from launch to launch, so `random_stream(seed, i)` looks like the port of
`curand_init(seed, i, ...)`. But it gives the same draws at every step.
"""

import linecache
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType

from ..faults import CodeFault, FaultKind
from ..language.randomness import stream_watcher


@dataclass
class StreamWatcher:
    step: int | None = None  # The one that is running. A sweep has none.
    fault: CodeFault | None = None  # The first repeat.
    _first_steps: dict[tuple[int, int], int] = field(default_factory=dict)

    def begin(self, seed: int, number: int, caller: FrameType) -> None:
        if self.step is None or self.fault:
            return
        if (first := self._first_steps.setdefault((seed, number), self.step)) != self.step:
            file, line = caller.f_code.co_filename, caller.f_lineno
            earlier, later = ("the start" if n < 0 else f"step {n}" for n in sorted((first, self.step)))
            message = (
                f"The same random numbers are drawn in {earlier} and in {later}, at {file}, line {line}:\n"
                f"    {linecache.getline(file, line).strip()}\n"
                f"random_stream({seed}, {number}) starts from its beginning at each call. Write "
                "random_stream(seed, out), which never repeats itself."
            )
            self.fault = CodeFault(FaultKind.SAME_DRAWS, message)


@contextmanager
def watching_streams() -> Iterator[StreamWatcher]:
    token = stream_watcher.set(watcher := StreamWatcher())
    try:
        yield watcher
    finally:
        stream_watcher.reset(token)
