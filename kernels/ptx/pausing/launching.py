"""The host's part in a pausable launch: where things lie in device memory, and the order of the launches."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from ...errors import ResultError
from .rewrite import Pausable
from .runtime import BEGIN, BLOCK_BYTES, CONTROL, SLOT_HEADER_BYTES, DeviceFailure, PrintCall, print_calls

MOST_BLOCKS = 2**20  # In one launch.
TEXT_BYTES = 2**24
_TEXT_RESERVED_AT = dict(CONTROL.fields or {})["text_reserved"][1]  # `text_end` follows it.

Dimensions = tuple[int, int, int]


class Machine(Protocol):
    """A device on which the kernel's PTX is loaded. Reads wait for the launches before them."""

    def read(self, address: int, size: int) -> bytes: ...

    def write(self, address: int, data: bytes) -> None: ...

    def launch(
        self, kernel: str, grid: Dimensions, block: Dimensions, shared: int, arguments: Sequence[bytes]
    ) -> None: ...


class Moved(Exception):
    """Shared or local memory lies elsewhere than when the threads were saved. The launch must begin again."""


class PausableLaunch:
    """One launch of the user's, as many short ones. Between two, it is wholly in the `size` bytes at `address`.

    `resident` is the most blocks that any device which works on it holds at once.
    """

    def __init__(self, pausable: Pausable, address: int, resident: int, text_bytes: int = TEXT_BYTES) -> None:
        self._pausable, self._address = pausable, address
        self._slot_count = 2 ** (2 * resident - 1).bit_length() if pausable.places else 0
        self._text_bytes = text_bytes if pausable.sites else 0
        sizes = {
            "slots": self._slot_count * SLOT_HEADER_BYTES,
            "queue": self._slot_count * 8,
            "saved": self._slot_count * pausable.layout.size,
            "scratch": MOST_BLOCKS * BLOCK_BYTES if pausable.needs_scratch else 0,
            "text": self._text_bytes,
        }
        self._places, self.size = dict[str, int](), 256
        for name, size in sizes.items():
            self._places[name], self.size = address + self.size, self.size + size + -size % 256

    def start(self, machine: Machine) -> None:
        """Its memory must be zeros."""
        control = np.zeros((), CONTROL)
        values = {"blocks": math.prod(self._pausable.grid), "slot_count": self._slot_count}
        for name, value in (
            self._places | values | {"text_size": self._text_bytes, "text_end": 2**63}
        ).items():
            control[name] = value
        machine.write(self._address, control.tobytes())

    def enqueue(
        self, machine: Machine, arguments: Sequence[bytes], budget: float, blocks: int, resident: int
    ) -> None:
        """A launch of `budget` seconds with up to `blocks` blocks, on a device that now holds `resident` at once.

        A kernel without pause points runs all of them, however long that takes.
        """
        pausable, blocks = self._pausable, min(blocks, MOST_BLOCKS)
        self._begin(machine, budget, min(blocks, resident) if pausable.places else blocks)
        arguments = [*arguments, np.uint64(self._address).tobytes()]
        machine.launch(
            pausable.kernel, (blocks, 1, 1), pausable.layout.block, pausable.dynamic_shared, arguments
        )

    def progress(self, machine: Machine) -> Any:
        """The runtime's `Control`, once the launches have ended. Raises if a thread has failed."""
        self._begin(machine, 0, 0)
        control = np.frombuffer(machine.read(self._address, CONTROL.itemsize), CONTROL)[0]
        who = f"thread {control['error_thread']} of block {control['error_block']} of {self._pausable.kernel}"
        match control["error"]:
            case DeviceFailure.FAILED:
                raise ResultError(
                    f"An assertion failed or a trap was met in {who}, at {self._site(control)}."
                )
            case DeviceFailure.LONG_LINE:
                raise ResultError(
                    f"A printf of {who}, at {self._site(control)}, has over {self._text_bytes:,} bytes."
                )
            case DeviceFailure.NO_SLOT:
                raise ResultError(
                    f"More than {self._slot_count:,} blocks paused at once, which there is no room for."
                )
            case DeviceFailure.MOVED:
                raise Moved
        return control

    def take_text(self, machine: Machine, control: Any) -> Iterator[PrintCall]:
        """Empties the buffer. `control` is the latest `progress`."""
        text = machine.read(
            self._places["text"], min(int(control["text_reserved"]), int(control["text_end"]))
        )
        machine.write(self._address + _TEXT_RESERVED_AT, np.array([0, 2**63], "<u8").tobytes())
        return print_calls(text)

    def _site(self, control: Any) -> object:
        return self._pausable.sites[control["error_site"]]

    def _begin(self, machine: Machine, budget: float, first_wave: int) -> None:
        arguments = (
            np.uint64(self._address).tobytes(),
            *(np.uint32(n).tobytes() for n in (round(1e9 * budget), first_wave)),
        )
        machine.launch(BEGIN, (1, 1, 1), (min(256, self._slot_count or 1), 1, 1), 0, arguments)


def is_finished(control: Any) -> bool:
    return control["started"] == control["blocks"] and not control["waiting"]
