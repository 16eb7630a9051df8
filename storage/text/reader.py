"""What a campaign's kernels, or its program, have printed."""

import io
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..files.base import Files
from ..schema.head import Head
from . import formatting, runs
from .calls import STREAMS, Calls, Site

FORMATTED_ROWS = 2**16


class Text:
    """It is read from disk a piece at a time. Iterating gives its lines, without their ends.

    A launch that has ended is in the order of its blocks, their barriers and their threads. One that is under way is in
    the order of arrival.
    """

    def __init__(self, files: Files, head: Head, is_stderr: bool = False) -> None:
        self._is_stderr = is_stderr
        launch = head.paused_launch
        self._files, self._printed = files, head.printed
        self._running = (launch.step, launch.pass_number) if launch and launch.kernel else None
        if head.failure and head.failure.printed.key:
            self._running = None  # Its threads may have gone on to later launches.
        self.calls = self._printed.calls

    def __iter__(self) -> Iterator[str]:
        unfinished = b""
        for block in self.blocks():
            whole, end, unfinished = (unfinished + block).rpartition(b"\n")
            yield from (line[:-1].decode(errors="backslashreplace") for line in io.BytesIO(whole + end))
        yield from [unfinished.decode(errors="backslashreplace")] if unfinished else []

    def __repr__(self) -> str:
        return f"<{self.calls:,} calls of printf>"

    def blocks(self) -> Iterator[bytes]:
        """The very bytes, in pieces."""
        for calls in self._in_order():
            for start in range(0, len(calls), FORMATTED_ROWS):
                yield formatting.formatted(calls.between(start, start + FORMATTED_ROWS))

    def tables(self) -> dict[tuple[str, str], dict[str, NDArray[Any]]]:
        """For each source line and format, its calls in memory: `step`, `block`, `thread`, `arg0`, `arg1` and so on."""
        parts = defaultdict[Site, list[dict[str, NDArray[Any]]]](list)
        for calls in self._in_order():
            for site in np.unique(calls.columns["site"]).tolist():
                rows, arguments = formatting.arguments(calls, site)
                who = {
                    name: calls.columns[name][rows].astype(np.int64) for name in ("step", "block", "thread")
                }
                parts[calls.sites[site]].append(who | {f"arg{n}": one for n, one in enumerate(arguments)})
        return {
            (site.source, site.format.decode(errors="backslashreplace")): {
                name: np.concatenate([part[name] for part in found]) for name in found[0]
            }
            for site, found in parts.items()
        }

    def _in_order(self) -> Iterator[Calls]:
        for calls in runs.in_order(self._files, runs.runs_of(self._files, self._printed), self._running):
            is_wanted = np.array([(site.source == STREAMS[2]) == self._is_stderr for site in calls.sites])
            yield calls if is_wanted.all() else calls.take(np.flatnonzero(is_wanted[calls.columns["site"]]))
