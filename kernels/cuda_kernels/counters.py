"""Finds where a `SpanKernel` takes a row for a record. The order of that does not matter, since records are sorted."""

import re
from collections import defaultdict
from collections.abc import Collection
from copy import deepcopy

from ..ptx.inlining import inline_calls
from ..ptx.instructions import callee, read, written
from ..ptx.lowering.call_graph import reachable_functions
from ..ptx.syntax import BYTES, NAME, Function, Instruction, Module, Source, integer

# A parameter or a variable, and the offset in it of a pointer to the counter. With None, it is the counter itself.
Holder = tuple[str, int | None]


def counting_lines(module: Module, entry: str, holders: Collection[Holder]) -> set[Source | None]:
    """The lines at which each atomic whose result is used adds to the counter, and that result only chooses a row."""
    kernel = deepcopy(module.functions[entry])
    inline_calls(kernel, module.functions, lambda name: _has_atomics(module, name))
    pointers = _pointers(kernel, holders)
    used = {name for one in kernel.instructions() for name in read(one)}
    counting, others = set(), set()
    for one in kernel.instructions():
        if one.operation == "atom" and used.intersection(written(one)):
            is_addition = {"add", "inc"} & set(one.modifiers) and one.operands[1].strip("[]") in pointers
            (counting if is_addition and not _is_kept(kernel, one) else others).add(one.source)
    return counting - others


def _has_atomics(module: Module, name: str) -> bool:
    if name not in module.functions:
        return False
    reached = reachable_functions(module, module.functions[name])
    return any(one.operation == "atom" for function in reached for one in function.instructions())


def _pointers(kernel: Function, holders: Collection[Holder]) -> set[str]:
    """The names that can hold nothing but the counter's address."""
    origins = defaultdict[str, set[Holder]](set)  # Of each register: what is loaded or copied into it.
    for one in kernel.instructions():
        place = re.fullmatch(r"\[([^+\]]+)\+?([^\]]*)\]", one.operands[1]) if one.operation == "ld" else None
        for number, name in enumerate(written(one)):
            if place:
                offset = (integer(place[2]) or 0) + number * BYTES.get(one.modifiers[-1], 0)
                origins[name].add((place[1], offset))
            else:
                origins[name].add((one.operands[1] if one.operation in ("mov", "cvta") else "", None))
    known = set(holders)
    while new := {(name, None) for name, found in origins.items() if found <= known} - known:
        known |= new
    return {name for name, offset in known if offset is None}


def _is_kept(kernel: Function, addition: Instruction) -> bool:
    """Whether the row's number may itself be stored, printed or passed on, and so be part of the results."""
    derived, instructions = set(written(addition)), list(kernel.instructions())
    computing = [one for one in instructions if one.operation not in ("ld", "atom") and not callee(one)]
    while (
        new := {name for one in computing if derived.intersection(read(one)) for name in written(one)}
        - derived
    ):
        derived |= new
    stores = (one for one in instructions if one.operation in ("st", "atom", "red"))
    return any(
        derived.intersection(NAME.findall(one.operands[-1])) and "shared" not in one.modifiers
        for one in stores
    )
