"""What launching a pausable kernel needs of a device."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

Dimensions = tuple[int, int, int]

GIB = 2**30


class Addresses(NamedTuple):
    """Memory that kernels can point to lies at these in every process, so that a pointer outlives a run.

    They ascend, and each part may reach to the next. Stores depend on them.
    """

    state: int
    inputs: int
    tables: int
    # For a kernel of Slicewise's own that pauses: a word that stops its clock, and what would else lie anywhere.
    time_is_up: int
    own_results: int
    own_rows: int
    own_control: int
    own_variables: int
    variables: int
    end: int

    def of_module(self, number: int) -> int:
        """Where its variables lie. There is room for as many modules as a step can have passes."""
        return self.variables + number * (self.end - self.variables) // 64


# Under Windows, older cards have about 40 bits of address, and the driver of WSL2 may hold the first 88 GiB.
ADDRESSES = Addresses(*(GIB * at for at in (128, 288, 352, 366, 368, 370, 378, 382, 384, 512)))
FORMAT_2_ADDRESSES = Addresses(
    *(2**45 + GIB * at for at in (0, 256, 512, 640, 656, 672, 688, 704, 768, 1024))
)


class Machine(Protocol):
    """Launches are queued. All else happens at once, and must not touch memory that a queued launch does."""

    addresses: Addresses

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

    def constant(self, module: Any, name: str) -> int:
        """The address of a `__constant__` variable."""
        ...

    def resident(self, module: Any, kernel: str, threads: int, shared: int) -> int:
        """How many of its blocks the whole device holds at once."""
        ...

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
