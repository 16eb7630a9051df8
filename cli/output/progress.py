"""Progress and notices, on standard error: a bar on a terminal, else a line for each checkpoint."""

import logging
import os
import sys
import time
from contextlib import suppress
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ...tasks.loop.progress import Progress, RateMeter, bar_share, count_text, launch_text, time_left
from ...tasks.options import span_text
from .formats import amount, percent, rate_text

SHOW_CURSOR = b"\x1b[?25h"


class Display(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.stopping = False
        self._console = Console(file=sys.stderr, highlight=False, markup=False)
        self._is_terminal = sys.stderr.isatty() and not self._console.is_dumb_terminal
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._meter = RateMeter()
        self._last_line: float | None = None
        self._said_stopping, self._shows_progress = False, True

    def __enter__(self) -> Self:
        if self._is_terminal:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):
            self._live.stop()

    def leave_the_terminal(self) -> None:
        """To a program that prints there itself. There is then no bar, and no line for each checkpoint."""
        self._live.stop()
        self._shows_progress = False

    def emit(self, record: logging.LogRecord) -> None:
        self._say(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else "")

    def show(self, progress: Progress | None) -> None:
        if self.stopping and not self._said_stopping:
            self._said_stopping = True
            self._say("Stopping at a checkpoint. Press Ctrl-C again to stop at once.")
        if not self._shows_progress:
            return
        if self._is_terminal:
            with suppress(OSError):
                self._live.update(
                    self._bar(progress) if progress else Text("Starting...", "dim"), refresh=True
                )
        elif progress:
            *figures, _ = self._figures(progress)
            if progress.checkpointed and self._last_line not in (None, progress.checkpointed):
                when = time.strftime("%Y-%m-%d %H:%M:%S")
                reached = amount(progress.done, progress.total, progress.unit)
                self._say("  ".join(filter(None, [when, reached, *figures])))
            self._last_line = progress.checkpointed or 0

    def abandon(self) -> None:
        """Safe in a signal handler, which may have interrupted the drawing."""
        with suppress(OSError):
            os.write(
                2,
                (SHOW_CURSOR if self._is_terminal else b"")
                + b"\nStopped at once. The last checkpoint is safe.\n",
            )

    def _say(self, text: str, style: str = "") -> None:
        # A closed terminal or a full log file must not end the campaign.
        with suppress(OSError):
            if self._is_terminal:
                self._console.print(text, style=style, soft_wrap=True)
            else:
                print(text, file=sys.stderr, flush=True)

    def _bar(self, progress: Progress) -> Table:
        row = Table.grid(padding=(0, 2), expand=True)
        row.add_column(ratio=1)
        share = percent(progress.done, progress.total, progress.unit)
        filled = bar_share(progress.done, progress.total, progress.launch)
        bar = ProgressBar(total=None if filled is None else 1, completed=filled or 0)
        is_within_one = progress.launch and progress.total == 1
        reached = (
            share if share and not is_within_one else count_text(progress.done, progress.total, progress.unit)
        )
        row.add_row(bar, reached, *filter(None, self._figures(progress)))
        return row

    def _figures(self, progress: Progress) -> tuple[str, str, str, str]:
        age = (
            f"checkpoint {span_text(max(1, round(time.time() - progress.checkpointed)))} ago"
            if progress.checkpointed
            else "no checkpoint yet"
        )
        rate = self._meter.rate(progress, time.monotonic())
        return (
            rate_text(rate, progress.unit) if rate else "",
            time_left(progress.done, progress.total, rate),
            launch_text(progress.launch) if progress.launch else "",
            age,
        )
