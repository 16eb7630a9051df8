"""All that relies on parts of numba-cuda which are not its public interface.

tests/kernels/test_internals.py fails by name when an upgrade changes one of them.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from numba.core.target_extension import target_override
from numba.cuda import dispatcher, extending
from numba.cuda.core.typeinfer import TypeInferer  # pyright: ignore[reportMissingImports]
from numba.cuda.cudadrv import nvrtc
from numba.cuda.lowering import CUDALower  # pyright: ignore[reportMissingImports]

COMPILER_CLASSES = TypeInferer, CUDALower
_assuming = threading.RLock()


def toolkit_version() -> str:
    return ".".join(map(str, nvrtc._get_nvrtc_version()))


def intrinsic(definition: Callable[..., Any]) -> Any:
    """The public decorator cannot ask for literal types."""
    return extending._intrinsic(target="cuda", prefer_literal=True)(definition)


def compile_device(function: Any, argument_types: tuple[Any, ...], capability: tuple[int, int]) -> Any:
    with assumed_device(capability):
        return function.compile_device(argument_types)


@contextmanager
def assumed_device(capability: tuple[int, int]) -> Iterator[None]:
    """numba-cuda asks the current device what to compile helpers for, even when it was told."""
    with _assuming, target_override("cuda"):
        real = dispatcher.get_current_device
        dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=capability)
        try:
            yield
        finally:
            dispatcher.get_current_device = real
