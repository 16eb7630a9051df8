"""Which work a device claims next, and how a slice of it is started and saved. `base.py` has the interface."""

from ...storage.schema.manifest import Manifest
from .base import Claimer
from .kernel_passes import KernelPassClaimer
from .program import ProgramClaimer
from .stepped import SteppedClaimer
from .sweep import SweepClaimer

CLAIMERS: dict[str, type[Claimer]] = {
    "sweep": SweepClaimer,
    "chains": SteppedClaimer,
    "simulation": SteppedClaimer,
    "program": ProgramClaimer,
}


def claimer_for(manifest: Manifest) -> type[Claimer]:
    return KernelPassClaimer if manifest.extent.has_kernel_passes else CLAIMERS[manifest.shape]
