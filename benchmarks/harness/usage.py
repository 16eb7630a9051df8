"""What this process and all its descendants use: the run, its workers and the private Prefect server."""

from contextlib import suppress

import psutil


def cpu_seconds():
    return _summed(lambda process: sum(process.cpu_times()[:2]))


def resident_bytes():
    return _summed(lambda process: process.memory_info().rss)


def _summed(quantity):
    total, own = 0, psutil.Process()
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += quantity(process)
    return total
