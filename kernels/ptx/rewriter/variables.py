"""Moves the module's `__device__` variables and strings to memory of the caller's, at an address that stays the same.

Pointers to them are kept in registers and in memory like any other number, so they could not be corrected at a resume.
"""

import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ..syntax import BYTES, Function, Instruction, Module, Statement, Symbol, code, integer

_ADDRESS = re.compile(
    r"(?:(?P<mask>0[xX]\w+)\()?(?:generic\()?(?P<name>[$_A-Za-z][\w$]*)\)?(?:\+(?P<offset>\d+))?\)?"
)


# From sm_80 on, the larger tiles of cooperative groups meet in shared memory that the driver reserves.
TILE_SCRATCH, RESERVED_BYTES = "%reserved_smem_offset_1", 1024


@dataclass(frozen=True)
class Variables:
    address: int
    size: int
    places: dict[str, tuple[int, int]]  # The offset and the size of each.
    initial: dict[str, bytes]  # What each starts with, before its zeros.


def unmovable(module: Module, functions: Iterable[Function]) -> Iterator[str]:
    """The causes for which `relocate` cannot be used."""
    moved = {one.name: 0 for one in module.variables if one.space == "global"}
    for variable in module.variables:
        if variable.space == "global" and variable.linkage == "extern":
            yield f"{variable.name} is not defined in this module. Include its source."
        for text in dict.fromkeys(variable.initial):
            if (variable.space == "global" or _ADDRESS.fullmatch(text)) and _value(
                variable, text, moved
            ) is None:
                yield f"{variable.name} starts as {text}, an address that may move. Keep an index in its place."
                break
    for function in functions:
        if any(one.space in ("global", "const") for one in function.variables):
            yield f"{function.name} declares a variable of the module within itself."


def declare_tile_scratch(module: Module) -> None:
    """As a shared variable like any other, it is saved at a pause."""
    scratch = Symbol("shared", "$sw_tile_scratch", "b8", RESERVED_BYTES, 16)
    for function in module.functions.values():
        for index, one in enumerate(function.body):
            if isinstance(one, Instruction) and TILE_SCRATCH in one.operands:
                function.body[index] = one.renamed({TILE_SCRATCH: scratch.name})
                module.variables += [] if scratch in module.variables else [scratch]


def relocate(module: Module, functions: Iterable[Function], address: int) -> Variables:
    # The user's own come first and by name, so that another compiler's strings do not move them. Ours come last.
    moved = [one for one in module.variables if one.space == "global"]
    moved.sort(key=lambda one: (one.name.startswith("$sw_"), one.name.startswith(("$", "__")), one.name))
    places, size = {}, 0
    for variable in moved:
        size += -size % max(variable.alignment, BYTES[variable.type])
        places[variable.name], size = (size, variable.size), size + variable.size
    addresses = {name: address + offset for name, (offset, _) in places.items()}
    initial = {one.name: _initial_bytes(one, addresses) for one in moved if one.initial}
    module.variables = [_resolved(one, addresses) for one in module.variables if one.space != "global"]
    for function in functions:
        function.body = [new for one in function.body for new in _with_addresses(function, one, addresses)]
    return Variables(address, size, places, initial)


def _with_addresses(function: Function, one: Statement, addresses: dict[str, int]) -> list[Statement]:
    if not isinstance(one, Instruction) or not (names := [name for name in one.names() if name in addresses]):
        return [one]
    registers = {name: function.register("b64") for name in names}
    moves = code(";".join(f"mov.u64 {register}, {addresses[name]}" for name, register in registers.items()))
    return [*moves, one.renamed(registers)]


def _resolved(variable: Symbol, addresses: dict[str, int]) -> Symbol:
    """A `__constant__` may hold the address of a variable that has moved."""
    values = (
        str(_value(variable, one, addresses)) if _ADDRESS.fullmatch(one) else one for one in variable.initial
    )
    return replace(variable, initial=tuple(values))


def _initial_bytes(variable: Symbol, addresses: dict[str, int]) -> bytes:
    size = BYTES[variable.type]
    return b"".join(
        ((_value(variable, one, addresses) or 0) % 256**size).to_bytes(size, "little")
        for one in variable.initial
    )


def _value(variable: Symbol, text: str, addresses: dict[str, int]) -> int | None:
    """The bits of one initial value, unless it is an address that is not among these."""
    if (found := _ADDRESS.fullmatch(text)) and found["name"] in addresses:
        value, mask = addresses[found["name"]] + int(found["offset"] or 0), int(found["mask"] or "-0x1", 16)
        return (value & mask) // (mask & -mask)
    if re.fullmatch({"f32": r"0[fF]\w{8}", "f64": r"0[dD]\w{16}"}.get(variable.type, "$^"), text):
        return int(text[2:], 16)
    if variable.type in ("f32", "f64") and re.fullmatch(r"-?\d+\.\d*([eE][+-]?\d+)?", text):
        return int.from_bytes(struct.pack("<f" if variable.type == "f32" else "<d", float(text)), "little")
    value = integer(text)
    return None if value and "f" in variable.type else value
