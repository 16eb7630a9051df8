"""What a checkpoint keeps of kernels beside the state, as named arrays. docs/format.md describes them."""

import json
from array import array
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ....launching.base import Snapshot
from ....launching.pausable.modules import Changed, changes_in, stored_changes
from ....launching.pausable.saved import SavedThreads, as_array
from .operations import StepJournal


@dataclass(frozen=True)
class SavedPass:
    """A kernel pass or a host step that has begun and not ended."""

    pass_index: int
    control: NDArray[np.uint64]  # The simulation's own words, with its step totals.
    threads: SavedThreads | None  # A host step may be between two launches.
    journal: StepJournal | None
    has_fixed_stacks: bool  # Whether `Machine.fix_stacks` had been called when the threads paused.


@dataclass(frozen=True)
class SavedKernels:
    code: str  # A digest of the sources and options.
    variables: dict[int, Changed]  # By the address of each module's.
    unfinished: SavedPass | None

    def snapshot(self) -> Snapshot:
        places, arrays = stored_changes(self.variables)
        about: dict[str, Any] = {"code": self.code, "variables": places}
        if saved := self.unfinished:
            facts, more = saved.threads.stored() if saved.threads else ({}, {})
            about["launch"] = {
                "pass_index": saved.pass_index,
                "has_fixed_stacks": saved.has_fixed_stacks,
                **facts,
            }
            arrays |= more | {"control": saved.control}
            if journal := saved.journal:
                arrays |= {"checks": np.array(journal.checks, "<u4"), "values read": np.array(journal.values)}
        return arrays | {"about": as_array(json.dumps(about).encode())}

    @classmethod
    def of(cls, snapshot: Snapshot) -> Self:
        about, unfinished, journal = json.loads(snapshot["about"].tobytes()), None, None
        if "checks" in snapshot:
            journal = StepJournal(
                array("I", snapshot["checks"].tobytes()), bytearray(snapshot["values read"])
            )
        if facts := about.get("launch"):
            threads = SavedThreads.of(facts, snapshot) if "ptx" in snapshot else None
            has_fixed_stacks = facts.get("has_fixed_stacks", False)
            unfinished = SavedPass(
                facts["pass_index"], snapshot["control"], threads, journal, has_fixed_stacks
            )
        return cls(about["code"], changes_in(about["variables"], snapshot), unfinished)
