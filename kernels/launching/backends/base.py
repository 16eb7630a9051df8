"""What the launch loop of a Python kernel needs of a device."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ...errors import Note, NoteKind
from ...language.state import Variable
from ...ptx.addresses import ADDRESSES, Addresses
from ...python.device.spec import KernelSpec, LaunchArgs
from .machine import Fill, Grant, QueuedKernels


@dataclass(frozen=True)
class CompiledWorkload:
    """A workload, compiled. It pickles, so that the cache can keep it."""

    kind: str  # Devices of one kind give the same floats.
    kernel: KernelSpec
    launch: Any  # The kernel's machine code, in the back end's own form. None if only the user's run.
    self_test: Any  # That of the known-answer test.
    launcher: Callable[..., Any]  # Makes the shape's launch loop, given a back end.
    kernels: dict[int, Any] = field(default_factory=dict)  # The user's own, made pausable.
    uses_floats: bool = False  # In Python, or in any CUDA code.
    addresses: Addresses = ADDRESSES  # For the kernels that pause.
    pausable: Any = None  # Where the work needs it, the kernel in that form too, and its machine code.
    refusal: str = ""  # Why there is no such form, though the work needs it.

    @property
    def notes(self) -> tuple[Note, ...]:
        notes = [note for one in (self.kernel, *self.kernels.values()) for note in one.notes]
        return tuple(dict.fromkeys([*notes, Note(self.refusal, NoteKind.REMARK)] if self.refusal else notes))

    def without_pausing(self, cause: Exception) -> "CompiledWorkload":
        refusal = f"Launches cannot end within this workload's functions: {str(cause).rstrip('.')}."
        return replace(self, pausable=None, refusal=refusal)


Bytes = NDArray[np.uint8]


class Memory(Protocol):
    """The state of chains or of a simulation, and then the maps. Nothing may be queued, except during `read_copy`."""

    def clear(self, offset: int = 0) -> None:
        """From there to the end."""

    def write(self, offset: int, data: Bytes) -> None: ...

    def read(self, offset: int, out: Bytes) -> None: ...

    def copy(self) -> None:
        """Keep the state as it is now, for as little of the device's time as can be."""

    def read_copy(self, offset: int, size: int) -> Bytes:
        """Any thread may call this. The bytes are valid until that thread's next call, or the next `copy`."""
        ...

    def view(self, offset: int, variable: Variable) -> Any:
        """An array for a host pass."""


class Backend(Protocol):
    """Each slot has a result buffer and a buffer for records, and holds one launch at a time.

    That of a GPU is a `Machine` too.
    """

    compiled: CompiledWorkload
    memory: Memory
    threads: int  # In the largest grid.
    slots: int  # How many launches of the workload's kernel may be queued.

    def seek(self, control: NDArray[np.uint64]) -> None:
        """Set the first words of control. Nothing may be queued."""

    def control(self) -> NDArray[np.uint64]:
        """What `seek` would restore. Nothing may be queued."""
        ...

    def narrow(self, threads: int) -> None:
        """Launch no more blocks than so many threads need."""

    def confine(self, processors: int | None) -> Grant:
        """Keep all launches on at most so many multiprocessors or cores. Nothing may be queued."""
        ...

    def fill(self) -> Fill | None: ...

    def for_host_pass(self) -> tuple[dict[str, Any], Any]:
        """The inputs and the stream, as a host pass takes them."""
        ...

    def mark(self, slot: int) -> float:
        """Wait for what was queued when this slot was last marked, and mark it again. Returns any seconds of rest."""
        ...

    def reserve(self, capacity: int) -> None:
        """Make room in each slot for this many records. Nothing may be queued."""

    def set_thresholds(self, slot: int, words: NDArray[np.uint64]) -> None:
        """Put these after the header of the result buffer, for the slot's next launch."""

    def enqueue(self, slot: int, args: LaunchArgs | QueuedKernels) -> None:
        """Queue one launch, and return without waiting for it."""

    def wait(self, slot: int) -> NDArray[np.uint64]:
        """Sleep until the slot's launch has ended, and return a copy of its result buffer."""
        ...

    def rows(self, slot: int, count: int) -> NDArray[np.uint64]:
        """The records of the slot's last launch, valid until the next call."""
        ...
