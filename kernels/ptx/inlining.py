"""Puts a function's body in place of a call, so that a pause within it is a pause of the kernel."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from .instructions import call_parameters, callee
from .syntax import BYTES, Function, Instruction, Label, Statement, code, integer, refuse

MOST_STATEMENTS = 500_000


def inline_calls(
    caller: Function, functions: Mapping[str, Function], is_wanted: Callable[[str], bool]
) -> None:
    def expanded(body: list[Statement], callers: tuple[str, ...]) -> list[Statement]:
        found: list[Statement] = []
        for one in body:
            if isinstance(one, Label) or not ((name := callee(one)) and is_wanted(name)):
                found.append(one)
                continue
            if name in callers:
                refuse(one, f"{name} calls itself. Loop, with an array as the stack.")
            found += expanded(_body_for(caller, one, functions[name]), (*callers, name))
            if len(found) > MOST_STATEMENTS:
                refuse(one, f"with its functions inlined, it has over {MOST_STATEMENTS:,} instructions.")
        return found

    caller.body = expanded(caller.body, ())
    _promote_parameters(caller)


def adopt_names(owner: Function, function: Function) -> dict[str, str]:
    """Gives `owner` a register, a label or a variable for each of this function's. Returns their names."""
    names = {name: owner.register(kind, name) for name, kind in function.registers.items()}
    names |= {one.name: owner.fresh(one.name) for one in function.body if isinstance(one, Label)}
    for variable in function.variables:  # All calls share one copy of a shared variable.
        names[variable.name] = variable.name if variable.space == "shared" else owner.fresh(variable.name)
        if variable.space != "shared" or variable not in owner.variables:
            owner.variables.append(replace(variable, name=names[variable.name]))
    return names


def in_local_memory(one: Instruction, addresses: Container[str]) -> Instruction:
    """The same instruction, for a parameter that has moved there, if it reaches that by one of these names."""
    is_moved = one.operation in ("ld", "st") and "param" in one.modifiers and _place(one)[0] in addresses
    return replace(one, opcode=one.opcode.replace(".param", ".local")) if is_moved else one


def _body_for(caller: Function, call: Instruction, function: Function) -> list[Statement]:
    given = [name for names in call_parameters(call) for name in names]
    formal = [one.name for one in (*function.results, *function.parameters)]
    if len(given) != len(formal) or set(given) - {one.name for one in caller.variables}:
        refuse(call, f"the arguments of {function.name} are not all `.param` variables.")
    names, end = dict(zip(formal, given, strict=True)), caller.fresh("return")
    names |= adopt_names(caller, function)

    def moved(one: Statement) -> Statement:
        if isinstance(one, Label):
            return Label(names[one.name])
        source = one.source or call.source
        if source and not source.file and call.source:  # It has only a cause.
            source = call.source._replace(cause=source.cause)
        one = replace(one.renamed(names), source=source)
        if one.operation == "ret":
            return replace(one, opcode="bra", operands=(end,))
        return in_local_memory(one, caller.registers)  # Taking a parameter's address puts it there.

    skip = [Instruction("bra", (end,), f"!{call.guard}".removeprefix("!!"))] if call.guard else []
    return [*skip, *map(moved, function.body), Label(end)]


class _Access(NamedTuple):
    offset: int
    type: str
    value: str


def _promote_parameters(function: Function) -> None:
    """Those that no call takes any longer become registers, or local memory unless they are read as written."""
    uses = defaultdict(list)
    for instruction in function.instructions():
        for name in instruction.names():
            uses[name].append(instruction)
    cells, in_memory = dict[str, dict[int, str]](), set[str]()
    for variable in function.variables:
        if variable.space == "param" and not any(one.operation == "call" for one in uses[variable.name]):
            if (sizes := _cell_sizes(uses[variable.name])) is None:
                in_memory.add(variable.name)
            else:
                cells[variable.name] = {
                    at: function.register(f"b{8 * max(2, size)}") for at, size in sizes.items()
                }

    def promoted(one: Statement) -> list[Statement]:
        if isinstance(one, Label) or one.operation not in ("ld", "st") or "param" not in one.modifiers:
            return [one]
        if (name := _place(one)[0]) not in cells:
            return [in_local_memory(one, in_memory)]
        moves = [_move(function, one.operation, cells[name][part.offset], part) for part in _accesses(one)]
        return code(";".join(f"@{one.guard} {move}" if one.guard else move for move in moves), one.source)

    function.body = [new for one in function.body for new in promoted(one)]
    kept = [one for one in function.variables if one.name not in cells]
    function.variables = [replace(one, space="local") if one.name in in_memory else one for one in kept]


def _cell_sizes(uses: list[Instruction]) -> dict[int, int] | None:
    if any(one.operation not in ("ld", "st") or "param" not in one.modifiers for one in uses):
        return None
    stores, loads = (
        {(part.offset, BYTES[part.type]) for one in uses if one.operation == kind for part in _accesses(one)}
        for kind in ("st", "ld")
    )
    sizes, ordered = dict(stores), sorted(stores)
    overlaps = any(at + size > following for (at, size), (following, _) in pairwise(ordered))
    return None if overlaps or any(size > sizes.get(at, 0) for at, size in loads) else sizes


def _place(instruction: Instruction) -> tuple[str, int]:
    name, offset = re.fullmatch(
        r"\[?([^+\]]*)\+?([^\]]*).*", instruction.operands[instruction.operation == "ld"]
    ).groups()  # pyright: ignore
    return name, integer(offset) or 0


def _accesses(instruction: Instruction) -> list[_Access]:
    kind = instruction.modifiers[-1]
    values = instruction.operands[1 if instruction.operation == "st" else 0].strip("{}").split(",")
    return [
        _Access(_place(instruction)[1] + n * BYTES[kind], kind, value)
        for n, value in enumerate(values)
        if value != "_"
    ]


def _move(function: Function, operation: str, cell: str, access: _Access) -> str:
    """A load or a store may widen or narrow its value."""
    target, source = (cell, access.value) if operation == "st" else (access.value, cell)
    wide, given = (
        8 * BYTES[function.registers.get(name, function.registers[cell])] for name in (target, source)
    )
    bits, sign = 8 * BYTES[access.type], "s" if access.type[0] == "s" else "u"
    if wide == given and (bits == wide or operation == "st"):
        return f"mov.b{wide} {target}, {source}"
    return f"cvt.{sign}{wide}.{sign}{bits} {target}, {source}"
