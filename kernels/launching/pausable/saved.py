"""A paused launch as a checkpoint keeps it: named arrays, and some facts for JSON. docs/format.md describes them."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...ptx.addresses import Dimensions
from ...ptx.progress.counters import LoopCounters
from ...ptx.rewriter.rewrite import Pausable
from ...ptx.rewriter.runtime import SlotLayout
from ...ptx.rewriter.variables import Variables
from ...ptx.syntax import Source
from .loaded import PausedBlocks


@dataclass(frozen=True)
class SavedThreads:
    pausable: Pausable  # They mean something only beside this very PTX.
    cubin: bytes  # Another assembler might put their local variables elsewhere.
    grid: Dimensions
    blocks: PausedBlocks
    share: float | None = None  # How much of the launch is done, from 0 to 1, if anything tells.

    def place(self) -> dict[str, Any]:
        """How far the launch has come: those fields of a `PausedLaunch`."""
        layout, lines = self.pausable.layout, Counter[str]()
        first_words = self.blocks.contents[:, layout.shared_bytes :][:, : 4 * math.prod(layout.block)]
        counts = np.bincount(first_words.copy().view("<u4").reshape(-1))[1:].tolist()
        for source, count in zip(self.pausable.places, counts, strict=False):
            lines[str(source or "an unknown line")] += count
        finished = self.blocks.started - len(self.blocks.numbers)
        return {
            "blocks": math.prod(self.grid),
            "finished_blocks": finished,
            "threads": dict(+lines),
            "share": self.share,
        }

    def stored(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        about, arrays = asdict(replace(self.pausable, direct=None)), self.blocks._asdict()
        del about["shared_pointer"], about["direct"]  # The launch ends without them.
        del about["is_restored"]
        about |= {"started": arrays.pop("started"), "extents": self.grid, "share": self.share}
        arrays["contents"] = _trimmed(self.blocks.contents)
        initial = about["variables"]["initial"]
        about["variables"]["initial"] = {name: data.hex() for name, data in initial.items()}
        return about, arrays | {"ptx": as_array(about.pop("ptx").encode()), "cubin": as_array(self.cubin)}

    @classmethod
    def of(cls, about: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> Self:
        layout, variables = about["layout"], about["variables"]
        pausable = Pausable(
            arrays["ptx"].tobytes().decode(),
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
            notes=(),  # The campaign took them when it compiled the kernel.
            syncs_grid=about.get("syncs_grid", False),
            counters=LoopCounters.of(**about.get("counters", {})),
            watches_clock=about.get("watches_clock", bool(about["places"])),
            is_restored=True,
        )
        contents = np.zeros((len(arrays["numbers"]), pausable.layout.size), np.uint8)
        contents[:, : arrays["contents"].shape[1]] = arrays["contents"]
        blocks = PausedBlocks(about["started"], arrays["numbers"], arrays["addresses"], contents)
        # Format 2 kept only the width of a grid that the kernel did not fix.
        x, y, z = about.get("extents") or (about.get("width", pausable.grid[0]), *pausable.grid[1:])
        return cls(pausable, arrays["cubin"].tobytes(), (x, y, z), blocks, about.get("share"))


def _trimmed(contents: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Without the zeros at the end of every row, if those are worth a copy. Most of a stack is never used."""
    used = len(np.trim_zeros(contents.max(axis=0, initial=0), "b")) or 1
    return contents[:, :used].copy() if used < contents.shape[1] / 2 else contents


def as_array(data: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(data, np.uint8)
