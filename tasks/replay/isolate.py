"""Finds the items that a repeated fault comes from.

Each fault costs a new worker, and perhaps a reset of the GPU, while work that passes costs next to
nothing. So the search goes forward in many small pieces, and does not halve.
"""

from collections.abc import Callable, Iterator

PARTS = 256


def narrow(suspect: range, fails: Callable[[range], bool]) -> range | None:
    """The narrowest range that fails each time, or None if the fault does not come back."""
    culprit = None
    while found := next(filter(fails, _pieces(suspect)), None):
        if found == culprit:
            break
        suspect = culprit = found
    # Two failures in a row can be chance. If none of its pieces failed, it may fail only as a whole.
    return culprit if culprit and fails(culprit) and (found or fails(culprit)) else None


def _pieces(suspect: range) -> Iterator[range]:
    """They start small, since the fault is most likely near the start, however far the end is."""
    start, largest = suspect.start, -(-(suspect.stop - suspect.start) // PARTS)
    while start < suspect.stop:
        stop = min(suspect.stop, start + min(largest, 1 + (start - suspect.start) // 8))
        yield range(start, stop)
        start = stop
