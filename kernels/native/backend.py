"""What the launch loop needs of a device."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..totals import Total
from .ledger import Layout
from .sweep_kernel import Orders

# Windows may time queued launches as one, so never queue more than two.
SLOTS = 2

KERNEL_NAME = "slicewise"  # Within machine code that names its functions.


@dataclass(frozen=True)
class Program:
    """A workload, compiled. It pickles, so that the next worker on the device needs no compiler and no source."""

    kind: str  # Devices of one kind give the same floats.
    uses_floats: bool
    totals: dict[str, Total]
    columns: dict[str, np.dtype[Any]]
    layout: Layout
    launch: Any  # Machine code, in the back end's own form, as is the next.
    self_test: Any


class Backend(Protocol):
    """Each slot has a ledger and a buffer for records, and holds one launch at a time."""

    program: Program
    longest_tile: float  # Seconds. Longer tiles would gain nothing here.

    def seek(self, index: int) -> None:
        """Set the cursor. Nothing may be queued."""

    def reserve(self, capacity: int) -> None:
        """Make room in each slot for this many records. Nothing may be queued."""

    def enqueue(self, slot: int, orders: Orders) -> None: ...

    def wait(self, slot: int) -> NDArray[np.uint64]:
        """Sleep until the slot's launch has ended, and return a copy of its ledger."""
        ...

    def rows(self, slot: int, count: int) -> NDArray[np.uint64]:
        """The records of the slot's last launch, valid until the next call."""
        ...
