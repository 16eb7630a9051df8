"""Records of chains that wait for earlier ones. Computing them again could take weeks, so each file has a twin."""

import io
from collections.abc import Sequence

import numpy as np

from ..files import twins
from ..files.base import PRIVATE, Files
from ..schema.entries import LaneProgress, PendingRecords
from ..schema.manifest import Manifest
from .chunks import CHECKSUM_BYTES
from .table import Block

PENDING = f"{PRIVATE}/held"
ORDER = "_order"  # The column with each record's position in the order. A simulation has none.


def keys_of(progress: LaneProgress) -> list[str]:
    return [key for held in (progress.held, *progress.queue) if held.key for key in twins.both(held.key)]


def in_order(blocks: Sequence[Block]) -> Block:
    """One block. Records at one position stay in the order given."""
    if not blocks:
        return {}
    joined = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    if ORDER not in joined:
        return joined
    order = np.argsort(joined[ORDER], kind="stable")
    return {name: values[order] for name, values in joined.items()}


def split(block: Block, mark: int) -> tuple[list[Block], Block]:
    """The records up to the position `mark`, and the rest."""
    if ORDER not in block:
        return [block] if block else [], {}
    cut = int(np.searchsorted(block[ORDER], np.uint64(mark), side="right"))
    rest = {name: values[cut:] for name, values in block.items()} if cut < len(block[ORDER]) else {}
    return [{name: values[:cut] for name, values in block.items()}], rest


def write(files: Files, manifest: Manifest, key: str, block: Block) -> PendingRecords:
    """Each column as a .npy file, one after another."""
    if not block:
        return PendingRecords()
    if ORDER not in block:  # A simulation is one lane in one round, so all its records are at position 0.
        block = {**block, ORDER: np.zeros(len(next(iter(block.values()))), np.uint64)}
    buffer = io.BytesIO()
    for name in (ORDER, *manifest.columns):
        np.save(buffer, block[name])
    twins.write(files, key, content := buffer.getvalue())
    return PendingRecords(key, len(content) + CHECKSUM_BYTES, int(block[ORDER][0]))


def read(files: Files, manifest: Manifest, held: PendingRecords) -> list[Block]:
    if not held.key:
        return []
    buffer = io.BytesIO(twins.read(files, held.key))
    return [{name: np.load(buffer, allow_pickle=False) for name in (ORDER, *manifest.columns)}]
