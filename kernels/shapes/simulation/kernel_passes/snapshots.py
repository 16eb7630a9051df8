"""What a checkpoint keeps of kernel passes beside the state, as named arrays. docs/format.md describes them."""

import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ....launching.base import Snapshot
from ....launching.pausable.modules import Changed
from ....launching.pausable.saved import SavedThreads, as_array


@dataclass(frozen=True)
class SavedLaunch:
    pass_index: int
    threads: SavedThreads
    control: NDArray[np.uint64]  # The simulation's own words, with its step totals.


@dataclass(frozen=True)
class SavedKernels:
    code: str  # A digest of the sources and options.
    variables: dict[int, Changed]  # By the address of each module's.
    launch: SavedLaunch | None

    def snapshot(self) -> Snapshot:
        places = [
            (address, name, offset)
            for address, one in self.variables.items()
            for name, (offset, _) in one.items()
        ]
        about: dict[str, Any] = {"code": self.code, "variables": places}
        arrays = {
            f"variable {n}": as_array(self.variables[address][name][1])
            for n, (address, name, _) in enumerate(places)
        }
        if launch := self.launch:
            facts, more = launch.threads.stored()
            about["launch"] = {"pass_index": launch.pass_index, **facts}
            arrays |= more | {"control": launch.control}
        return arrays | {"about": as_array(json.dumps(about).encode())}

    @classmethod
    def of(cls, snapshot: Snapshot) -> Self:
        about, variables = json.loads(snapshot["about"].tobytes()), dict[int, Changed]()
        for number, (address, name, offset) in enumerate(about["variables"]):
            variables.setdefault(address, {})[name] = offset, snapshot[f"variable {number}"].tobytes()
        facts = about.get("launch")
        launch = facts and SavedLaunch(
            facts["pass_index"], SavedThreads.of(facts, snapshot), snapshot["control"]
        )
        return cls(about["code"], variables, launch or None)
