"""The kernel and the launch loop of each shape."""

from collections.abc import Callable
from typing import Any

from ..workload import Bound
from . import chains_kernel, simulation_kernel, sweep_kernel
from .chains_launches import ChainsLauncher
from .simulation_launches import SimulationLauncher
from .skeleton import Kernel
from .sweep_launches import SweepLauncher
from .target import Target

SHAPES: dict[str, tuple[Any, Any]] = {
    "sweep": (sweep_kernel.build, SweepLauncher),
    "chains": (chains_kernel.build, ChainsLauncher),
    "simulation": (simulation_kernel.build, SimulationLauncher),
}


def build(target: Target, bound: Bound) -> tuple[Any, Kernel]:
    """The function that each block runs, and what is known of it."""
    return SHAPES[bound.shape][0](target, bound)


def launcher(backend: Any, source: Callable[[], Bound], **options: int) -> Any:
    """`source` is called only for host passes, so a worker with a compiled program need not load the user's file."""
    made = SHAPES[backend.program.kernel.shape][1](backend, **options)
    made.source = source
    return made
