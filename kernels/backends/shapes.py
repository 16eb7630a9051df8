"""The kernel and the launch loop of each shape."""

from collections.abc import Callable
from typing import Any

from ..compiler.target import Target
from ..declaration.workload import Bound
from ..device.wrapper import Kernel
from ..shapes.chains import kernel as chains_kernel
from ..shapes.chains.launcher import ChainsLauncher
from ..shapes.simulation import kernel as simulation_kernel
from ..shapes.simulation.launcher import SimulationLauncher
from ..shapes.sweep import kernel as sweep_kernel
from ..shapes.sweep.launcher import SweepLauncher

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
