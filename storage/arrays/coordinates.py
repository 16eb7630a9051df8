"""The names of the dimensions of state, frames and maps, and the coordinates along them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..schema.manifest import Manifest


def dimensions(manifest: Manifest, name: str, rank: int) -> tuple[str, ...]:
    """An array of structs has one more axis than was declared, for their bytes."""
    declared = dict(manifest.dims).get(name, ())
    return (*declared, *(f"{name}_axis{axis}" for axis in range(len(declared), rank)))


def along(manifest: Manifest, used: Iterable[str]) -> dict[str, NDArray[Any]]:
    """The coordinates of those of these dimensions that have any."""
    wanted = set(used)
    return {name: np.array(values) for name, values in manifest.coords if name in wanted}


def frame_step(manifest: Manifest) -> str:
    """The name of the frames' steps, which gives way to any array of the workload's."""
    name = "frame_step"
    while name in {*manifest.extent.state, *manifest.totals, *manifest.columns}:
        name += "_frames"
    return name
