"""What a checkpoint keeps of kernel passes beside the state, as named arrays. docs/format.md describes them."""

import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ....launching.base import Snapshot
from ....launching.pausable.modules import Changed, changes_in, stored_changes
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
        places, arrays = stored_changes(self.variables)
        about: dict[str, Any] = {"code": self.code, "variables": places}
        if launch := self.launch:
            facts, more = launch.threads.stored()
            about["launch"] = {"pass_index": launch.pass_index, **facts}
            arrays |= more | {"control": launch.control}
        return arrays | {"about": as_array(json.dumps(about).encode())}

    @classmethod
    def of(cls, snapshot: Snapshot) -> Self:
        about = json.loads(snapshot["about"].tobytes())
        facts = about.get("launch")
        launch = facts and SavedLaunch(
            facts["pass_index"], SavedThreads.of(facts, snapshot), snapshot["control"]
        )
        return cls(about["code"], changes_in(about["variables"], snapshot), launch or None)
