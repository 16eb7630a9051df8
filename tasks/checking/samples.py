"""Runs samples of a workload in plain Python, from its start or from a checkpoint, for as long as there is time."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from ...kernels.declaration.workload import Bound
from ...kernels.faults import CodeFault
from ...kernels.python.interpreter.arithmetic import wrapping
from ...kernels.python.interpreter.functions import with_compiled_widths
from ...kernels.python.interpreter.streams import watching_streams
from ...storage.store import Store
from ..planning.findings import likeness
from ..process.time_limit import time_limit
from .messages import ShortCheck
from .saved_cells import SavedCells

SIZES = (16, 256, 4096)  # Samples grow, so that what is quickly found is quickly reported.
NUMBA_SECONDS = 5.0  # The first sample calls any helpers from `njit`, which are then compiled.


@dataclass
class Samples:
    # One of each, at whichever step it came first.
    faults: dict[str, CodeFault] = field(default_factory=dict)
    reached: int = 0  # The size of the largest that ended.


def most_seconds(order: ShortCheck) -> float:
    return _first_seconds(order) + order.seconds


def take_samples(bound: Bound, order: ShortCheck) -> Samples:
    faults_in: Callable[[int], Iterator[CodeFault]] = partial(bound.shape.faults, bound)
    if saved := order.saved:
        read = SavedCells(Store(order.store).files, order.recipe.manifest, saved).read
        faults_in = partial(
            bound.shape.faults_at, bound, step=saved.step, read=read, has_ended=order.has_ended
        )
    samples = Samples()

    def take(sizes: tuple[int, ...], seconds: float) -> bool:
        """Whether all ended in time, with no fault that stops the campaign."""
        with time_limit(seconds):
            for size in sizes:
                for fault in faults_in(size):
                    samples.faults.setdefault(likeness(fault.message), fault)
                samples.reached = size
                if not all(bound.allows(fault.kind) for fault in samples.faults.values()):
                    return False
            return True
        return False

    with with_compiled_widths(), wrapping(not bound.has_checks), watching_streams() as streams:
        if take(SIZES[:1], _first_seconds(order)):
            take(SIZES[1:], order.seconds)
    if streams.fault:
        samples.faults[streams.fault.message] = streams.fault
    return samples


def _first_seconds(order: ShortCheck) -> float:
    return order.seconds + (NUMBA_SECONDS if "numba" in sys.modules else 0)
