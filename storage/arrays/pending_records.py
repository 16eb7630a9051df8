"""Records of chains that wait for earlier ones. Computing them again could take weeks, so each file has a twin."""

import io
from collections.abc import Sequence

import numpy as np

from ..errors import Damaged
from ..files.base import PRIVATE, Files, seal
from ..schema.head import Held
from ..schema.manifest import Manifest
from .table import Block

HELD = f"{PRIVATE}/held"
ORDER = "_order"  # The column with each record's place in the order. A simulation has none.


def twins(held: Held) -> list[str]:
    return [held.key, f"{held.key}-twin"] if held.key else []


def in_order(blocks: Sequence[Block]) -> Block:
    """One block. Records at one place stay in the order given."""
    if not blocks:
        return {}
    joined = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    if ORDER not in joined:
        return joined
    order = np.argsort(joined[ORDER], kind="stable")
    return {name: values[order] for name, values in joined.items()}


def split(block: Block, mark: int) -> tuple[list[Block], Block]:
    """The records up to the place `mark`, and the rest."""
    if ORDER not in block:
        return [block] if block else [], {}
    cut = int(np.searchsorted(block[ORDER], np.uint64(mark), side="right"))
    rest = {name: values[cut:] for name, values in block.items()} if cut < len(block[ORDER]) else {}
    return [{name: values[:cut] for name, values in block.items()}], rest


def write(files: Files, manifest: Manifest, key: str, block: Block) -> Held:
    """Each column as a .npy file, one after another."""
    if not block:
        return Held()
    if ORDER not in block:  # A simulation is one lane in one round, so all its records are at place 0.
        block = {**block, ORDER: np.zeros(len(next(iter(block.values()))), np.uint64)}
    buffer = io.BytesIO()
    for name in (ORDER, *manifest.columns):
        np.save(buffer, block[name])
    content = seal(buffer.getvalue())
    held = Held(key, len(content), int(block[ORDER][0]))
    for twin in twins(held):
        files.write(twin, content)
    return held


def read(files: Files, manifest: Manifest, held: Held) -> list[Block]:
    if not held.key:
        return []
    buffer = io.BytesIO(content(files, held))
    return [{name: np.load(buffer, allow_pickle=False) for name in (ORDER, *manifest.columns)}]


def content(files: Files, held: Held) -> bytes:
    first, second = twins(held)
    try:
        return files.unseal(first)
    except Damaged:
        return files.unseal(second)
