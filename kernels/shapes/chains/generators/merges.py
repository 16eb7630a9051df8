"""Keeps the types that the generator would have without its yields.

Where paths merge, Numba widens a variable to a type that holds the values of all. The code from one yield to the
next has only some of those paths, so it would widen less: after `prev = 0`, a later uint8 would stay unsigned.
So wherever paths merge, a variable that has several types is converted to the one that the whole function has there.
"""

import ast
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ....python.transforms.syntax import Block, assign, blocks, copied, load, names, placed_at
from .liveness import Liveness, Point
from .lowered import Compound, LoweredGenerator, Pause
from .value_types import Inference, ValueType, converted, is_storable, placeholder


class Merge(NamedTuple):
    """Where a statement's paths meet: at the top of its `body` or its `orelse`, or `after` it."""

    statement: ast.stmt
    place: str


def types_at_merges(
    generator: LoweredGenerator, liveness: Liveness, versions: Mapping[str, list[ValueType]], infer: Inference
) -> dict[Merge, dict[str, ValueType]]:
    varying = {name for name, found in versions.items() if len(found) > 1 and all(map(is_storable, found))}
    labels = {
        merge: {name: generator.fresh(f"_merged_{name}") for name in sorted(merged)}
        for merge, point in _merges(generator.body, liveness)
        if (merged := varying & point.kept & names([merge.statement], ast.Store))
    }
    if not labels:
        return {}
    # Numba refuses a read that no assignment reaches, as where it has dropped a branch on a constant.
    unassigned = sorted(varying & liveness.unset[0])
    head = [assign(name, placeholder(generator, versions[name])) for name in unassigned]
    copies = {
        merge: [assign(label, load(name)) for name, label in found.items()] for merge, found in labels.items()
    }
    types = infer(generator.define(generator.parameters, copied([*head, *_probe(generator.body, copies)])))
    return {
        merge: {name: types[label] for name, label in found.items() if label in types}
        for merge, found in labels.items()
    }


def convert_at_merges(generator: LoweredGenerator, merges: Mapping[Merge, Mapping[str, ValueType]]) -> None:
    parents = {statement: block for block in blocks(generator.body) for statement in block}
    for (statement, place), types in merges.items():
        conversions = [assign(name, converted(generator, load(name), one)) for name, one in types.items()]
        block = parents[statement] if place == "after" else getattr(statement, place)
        index = block.index(statement) + 1 if place == "after" else 0
        block[index:index] = placed_at(statement, conversions)


def _merges(body: Block, liveness: Liveness) -> Iterator[tuple[Merge, Point]]:
    for statement in (one for block in blocks(body) for one in block if isinstance(one, Compound)):
        if statement in liveness.after:
            yield Merge(statement, "after"), liveness.after[statement]
        for place in () if isinstance(statement, ast.If) else ("body", "orelse"):
            if (block := getattr(statement, place)) and block[0] in liveness.before:
                yield Merge(statement, place), liveness.before[block[0]]


def _probe(block: Block, copies: Mapping[Merge, Sequence[ast.stmt]]) -> Block:
    """`block` without its yields, and with `copies` at their merges."""
    found: Block = []
    for statement in block:
        new = ast.Pass() if isinstance(statement, Pause) else copy.copy(statement)
        for place in ("body", "orelse") if isinstance(statement, Compound) else ():
            inner = _probe(getattr(statement, place), copies)
            setattr(new, place, [*copies.get(Merge(statement, place), ()), *inner])
        found += placed_at(statement, [new, *copies.get(Merge(statement, "after"), ())])
    return found
