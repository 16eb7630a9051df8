"""What workloads are written with, and all that turns them into launches. docs/design.md has a map.

Importing this does not import Numba: every name here is plain Python, and is replaced by its
compiled form when a workload is built for a device.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .public import *  # noqa: F403

# ruff: noqa: F405
__all__ = [
    "CFunction",
    "Chains",
    "Histogram",
    "HostPass",
    "Kernel",
    "KernelPass",
    "Max",
    "Min",
    "Pass",
    "Program",
    "Simulation",
    "SortPass",
    "SpanKernel",
    "Sum",
    "Sweep",
    "WorkloadError",
    "add",
    "below",
    "emit",
    "finish",
    "isqrt",
    "keep_max",
    "keep_min",
    "leading_zeros",
    "local_array",
    "mul_high",
    "mul_mod",
    "normal",
    "popcount",
    "pow_mod",
    "random_bits",
    "random_stream",
    "split_device",
    "tally",
    "total_of",
    "trailing_zeros",
    "uint128",
    "uniform",
]


def __getattr__(name: str) -> Any:
    """So that commands such as `status`, which need only `errors.py`, do not load all the rest."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".public", __name__), name)


def __dir__() -> list[str]:
    return __all__
