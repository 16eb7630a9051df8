"""What a checkpoint keeps of kernel passes beside the state, as named arrays. docs/format.md describes them."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ....errors import Note
from ....launching.base import Snapshot
from ....ptx.launching.loaded import PausedBlocks
from ....ptx.pausing.rewrite import Pausable
from ....ptx.pausing.runtime import SlotLayout
from ....ptx.pausing.variables import Variables
from ....ptx.syntax import Source
from ....user_kernels.modules import Changed


@dataclass(frozen=True)
class SavedLaunch:
    pass_index: int
    pausable: Pausable  # The threads mean something only beside this very PTX.
    cubin: bytes  # Another assembler might put their local variables elsewhere.
    blocks: PausedBlocks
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
            f"variable {n}": _array(self.variables[address][name][1])
            for n, (address, name, _) in enumerate(places)
        }
        if launch := self.launch:
            fields, started = asdict(launch.pausable), launch.blocks.started
            arrays |= {
                "ptx": _array(fields.pop("ptx").encode()),
                "cubin": _array(launch.cubin),
                "control": launch.control,
            }
            arrays |= {name: one for name, one in launch.blocks._asdict().items() if name != "started"}
            fields["variables"]["initial"] = {
                name: data.hex() for name, data in fields["variables"]["initial"].items()
            }
            about["launch"] = {"pass_index": launch.pass_index, "started": started, **fields}
        return arrays | {"about": _array(json.dumps(about).encode())}

    @classmethod
    def of(cls, snapshot: Snapshot) -> Self:
        about, variables = json.loads(snapshot["about"].tobytes()), dict[int, Changed]()
        for number, (address, name, offset) in enumerate(about["variables"]):
            variables.setdefault(address, {})[name] = offset, snapshot[f"variable {number}"].tobytes()
        return cls(
            about["code"], variables, _launch(about["launch"], snapshot) if "launch" in about else None
        )


def _launch(about: dict[str, Any], snapshot: Snapshot) -> SavedLaunch:
    layout, variables = about["layout"], about["variables"]
    pausable = Pausable(
        snapshot["ptx"].tobytes().decode(),
        about["kernel"],
        tuple(about["grid"]),
        SlotLayout(tuple(layout["block"]), layout["shared_bytes"], layout["thread_words"]),
        about["dynamic_shared"],
        Variables(
            variables["address"],
            variables["size"],
            {name: (offset, size) for name, (offset, size) in variables["places"].items()},
            {name: bytes.fromhex(data) for name, data in variables["initial"].items()},
        ),
        tuple(one and Source(*one) for one in about["places"]),
        tuple(one and Source(*one) for one in about["sites"]),
        about["needs_scratch"],
        tuple(Note(*one) for one in about["notes"]),
    )
    blocks = PausedBlocks(about["started"], snapshot["numbers"], snapshot["addresses"], snapshot["contents"])
    return SavedLaunch(
        about["pass_index"], pausable, snapshot["cubin"].tobytes(), blocks, snapshot["control"]
    )


def _array(data: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(data, np.uint8)
