"""What launching a pausable kernel needs of a device."""

from collections.abc import Sequence
from typing import Any, Protocol

from ...ptx.addresses import Addresses, Dimensions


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
