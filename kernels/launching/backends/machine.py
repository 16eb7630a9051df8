"""What launching a pausable kernel needs of a device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ...declaration.workload import packed
from ...ptx.addresses import Addresses, Dimensions

# Windows may time queued launches as one, so never queue more than two.
SLOTS = 2

KernelCall = tuple[
    Any, str, Dimensions, Dimensions, int, Sequence[bytes]
]  # The arguments of `Machine.launch`.


class QueuedKernels(NamedTuple):
    """Short launches of pausable kernels, which end by one deadline."""

    queue: Callable[[int, int], None]  # It takes the address of the result buffer, and the budget.
    budget: int
    tile_time: int = 0


class Grant(NamedTuple):
    """Multiprocessors of a GPU, or cores of a CPU."""

    granted: int
    of: int
    holds_host_passes: bool


@dataclass(frozen=True)
class Fill:
    """How a kernel fits a GPU."""

    registers: int  # For each thread.
    local_bytes: int  # For each thread.
    occupancy: float
    threads: int
    multiprocessors: int
    float64_cost: int  # How many times slower than float32.
    top_hertz: float


class Machine(Protocol):
    """Launches are queued. All else happens at once, and must not touch memory that a queued launch does."""

    addresses: Addresses
    threads: int  # The most that it runs at once.
    budget: float | None  # The seconds that it gives each deadline, if not what it is asked for.

    def confine(self, processors: int | None) -> Grant:
        """Keep all launches on at most so many multiprocessors. Nothing may be queued."""
        ...

    def enqueue(self, slot: int, args: QueuedKernels) -> None:
        """Their result buffer begins as zeros. Each of the `SLOTS` holds one deadline's launches at a time."""

    def has_ended(self, slot: int) -> bool:
        """Whether the device has done all that was queued for the slot."""
        ...

    def wait(self, slot: int) -> NDArray[np.uint64]:
        """Sleep until they have ended, and return a copy of their result buffer."""
        ...

    def map(self, address: int, size: int) -> None:
        """Have zeros at one of its addresses, in place of what was mapped there."""

    def map_guarded(self, address: int, size: int, spill: int) -> None:
        """The same, once only, and with `spill` more bytes after it that can be written and hold nothing."""

    def clear(self, address: int, size: int) -> None: ...

    def allocate(self, size: int) -> int:
        """Zeros, anywhere."""
        ...

    def free(self, address: int) -> None: ...

    def load(self, ptx: str, cubin: bytes = b"") -> Any:
        """A module. Without machine code that suits the device, the PTX is assembled."""

    def fix_stacks(self) -> None:
        """Move the stack of every kernel to where no module that is loaded later moves it."""

    def constant(self, module: Any, name: str) -> int:
        """The address of a `__constant__` variable."""
        ...

    def resident(self, module: Any, kernel: str, threads: int, shared: int) -> int:
        """How many of its blocks the whole device holds at once."""
        ...

    def fill_of(self, module: Any, kernel: str, threads: int) -> Fill | None:
        """For a kernel of which it holds so many threads at once."""

    def allowed(self, resident: int) -> tuple[int, float]:
        """How many of those may run at once now, and how many a launch may have in all."""
        ...

    def read(self, address: int, size: int) -> Any:
        """An array of bytes."""

    def write(self, address: int, data: Any) -> None: ...

    def launch(
        self,
        module: Any,
        kernel: str,
        grid: Dimensions,
        block: Dimensions,
        shared: int,
        arguments: Sequence[bytes],
    ) -> None: ...

    def launch_all(self, calls: Sequence[KernelCall]) -> None:
        """The same as each in turn, but faster for many that are brief."""


class Rectangle(NamedTuple):
    """Rows of bytes to copy, or to fill."""

    to: int
    source: int  # For a fill, the byte.
    width: int
    rows: int = 1
    to_pitch: int = 0
    source_pitch: int = 0


class ProgramMachine(Machine, Protocol):
    """What a whole program needs besides. Attributes and limits have CUDA's numbers.

    Several may be open at once. Those methods that a `Machine` has too work only on the one that was selected last.
    """

    @property
    def is_rationed(self) -> bool:
        """Whether it is held to a share of the time, which only launches that go through `enqueue` keep to."""
        ...

    def select(self) -> None: ...

    def is_idle(self, may_wait: bool) -> bool:
        """Whether all its launches have ended. If it `may_wait`, it sleeps until they have."""
        ...

    def attribute(self, number: int) -> int | None: ...

    def limit(self, number: int) -> int | None: ...

    def identity(self) -> tuple[str, bytes, int]:
        """Its name, its UUID, and the version of its driver."""
        ...

    def memory(self) -> tuple[int, int]:
        """The bytes that are free, and all."""
        ...

    def back(self, address: int, size: int) -> None:
        """Put memory behind whole granules of its addresses."""

    def release(self, address: int, size: int) -> None: ...

    def pin(self, address: int, size: int) -> bool:
        """Returns whether kernels now reach this memory of the host, at that same address."""
        ...

    def unpin(self, address: int) -> None: ...

    def staging(self, size: int) -> NDArray[np.uint8]:
        """Memory of the host that is quick to copy to and from. It lasts as long as the machine."""
        ...

    def copy(self, part: Rectangle) -> None:
        """Each side is its memory or this process's. Any thread may call it."""

    def fill(self, part: Rectangle) -> None: ...

    def unload(self, module: Any) -> None: ...

    def kernel_attributes(self, module: Any, kernel: str, settings: Mapping[int, int]) -> list[int]:
        """The first ten, once those in `settings` have been set."""
        ...

    def occupancy(self, module: Any, kernel: str, threads: int, shared: int) -> int:
        """How many blocks a multiprocessor holds."""
        ...


def place_arrays(machine: Machine, address: int, arrays: Mapping[str, NDArray[Any]]) -> dict[str, int]:
    """Put them one after another, at one of its addresses. Returns where each is."""
    offsets, size = packed({name: array.nbytes for name, array in arrays.items()})
    machine.map(address, size)
    for name, array in arrays.items():
        machine.write(address + offsets[name], array.reshape(-1).view(np.uint8))
    return {name: address + offset for name, offset in offsets.items()}
