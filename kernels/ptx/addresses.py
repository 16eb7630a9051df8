"""Where the memory of pausable kernels lies."""

from typing import NamedTuple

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
