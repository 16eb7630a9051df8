"""A module that the driver has loaded, and its kernels."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from .driver import api, call


class KernelEntry:
    """A kernel that has been launched, with room for its arguments as the driver takes them."""

    def __init__(self, function: Any, arguments: Sequence[bytes]) -> None:
        buffer = ctypes.create_string_buffer(sum(map(len, arguments)))
        self.function, self.arguments = function, memoryview(buffer).cast("B")
        starts = accumulate(map(len, arguments), initial=ctypes.addressof(buffer))
        self._pointers = (ctypes.c_uint64 * (len(arguments) + 1))(*starts)
        self.address = ctypes.addressof(self._pointers)


@dataclass(eq=False)
class LoadedModule:
    handle: Any
    entries: dict[str, KernelEntry] = field(default_factory=dict)

    def function(self, kernel: str) -> Any:
        return call(api.cuModuleGetFunction, self.handle, kernel.encode())
