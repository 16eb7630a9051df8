"""A progress bar in a notebook's cell. It is plain HTML, so it needs no widget extension."""

import sys
import time
from collections.abc import Callable
from html import escape
from typing import Any

from ..options import span_text
from .progress import Progress, RateMeter


def progress_bar(name: str) -> Callable[[Progress | None], None]:
    """A function that draws it. Outside a notebook, that does nothing."""
    ipython: Any = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        return lambda progress: None
    handle, meter = ipython.display.display({"text/plain": name}, raw=True, display_id=True), RateMeter()

    def draw(progress: Progress | None) -> None:
        if not progress:
            return
        text = f"{name}: {progress.done:,} of {progress.total:,} {progress.unit}"
        if rate := meter.rate(progress, time.monotonic()):
            text += f", {span_text(max(1, round((progress.total - progress.done) / rate)))} left"
        share = progress.done / progress.total if progress.total else 1
        html = f'<progress value="{share:.4f}" style="width: 20em"></progress> {escape(text)}'
        handle.update({"text/plain": text, "text/html": html}, raw=True)

    return draw
