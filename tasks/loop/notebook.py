"""A progress bar in a notebook's cell. It is plain HTML, so it needs no widget extension."""

import sys
import time
from collections.abc import Callable
from html import escape
from typing import Any

from .progress import Progress, RateMeter, bar_share, count_text, launch_text, time_left


def progress_bar(name: str) -> Callable[[Progress | None], None]:
    """A function that draws it. Outside a notebook, that does nothing."""
    ipython: Any = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        return lambda progress: None
    handle, meter = ipython.display.display({"text/plain": name}, raw=True, display_id=True), RateMeter()

    def draw(progress: Progress | None) -> None:
        if not progress:
            return
        done, total = progress.done, progress.total
        text = f"{name}: {count_text(done, total, progress.unit)}"
        if left := time_left(done, total, meter.rate(progress, time.monotonic())):
            text += f", {left}"
        if progress.launch:
            text += f". {launch_text(progress.launch)}"
        share = bar_share(done, total, progress.launch)
        value = "" if share is None else f' value="{share:.4f}"'
        html = f'<progress{value} style="width: 20em"></progress> {escape(text)}'
        handle.update({"text/plain": text, "text/html": html}, raw=True)

    return draw
