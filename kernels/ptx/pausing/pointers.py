"""Makes pointers to local, shared and constant memory the same in every process.

A generic pointer is an offset plus the base of a window, and each process has its windows elsewhere. One may be
saved in any register or word of memory, so the user's code sees fixed bases, and each access translates its address.
"""

from dataclasses import replace

from ..instructions import read, written
from ..syntax import Function, Instruction, Statement, code

WINDOWS = {"local": 0xF0000001, "shared": 0xF0000002, "const": 0xF0000003}  # Upper halves, as in runtime.cu.
_SPACES = {*WINDOWS, "global", "param"}


def is_generic(one: Instruction) -> bool:
    """Whether it makes a generic pointer, or may follow one."""
    spaces = _SPACES.intersection(modifier.partition(":")[0] for modifier in one.modifiers)
    if one.operation in ("cvta", "isspacep"):
        return one.operation == "isspacep" or spaces != {"global"}
    return not spaces and any(operand.startswith("[") for operand in one.operands)


def fix_windows(kernel: Function) -> None:
    suspects = _may_hold_pointers(kernel)
    kernel.body = [
        new
        for one in kernel.body
        for new in (
            _translated(kernel, one, suspects) if isinstance(one, Instruction) and is_generic(one) else [one]
        )
    ]


def _may_hold_pointers(kernel: Function) -> set[str]:
    """The registers, and "" for memory. A pointer goes on through any arithmetic, and any load once one is stored."""
    instructions = list(kernel.instructions())
    found = {
        one.operands[0]
        for one in instructions
        if one.operation == "cvta" and is_generic(one) and "to" not in one.modifiers
    }
    count = 0
    while len(found) > count:
        count = len(found)
        for one in instructions:
            values = replace(
                one, operands=tuple("0" if part.startswith("[") else part for part in one.operands)
            )
            has_pointer = bool(found.intersection(read(values))) and not one.opcode.startswith("cvta.to")
            if has_pointer and one.operation in ("st", "atom", "red"):
                found.add("")
            if has_pointer or ("" in found and one.operation in ("ld", "ldu", "atom")):
                found.update(written(one))
    return found


def _translated(kernel: Function, one: Instruction, suspects: set[str]) -> list[Statement]:
    if one.operation == "cvta":
        base, offset = WINDOWS[one.modifiers[-2].partition(":")[0]] << 32, kernel.register("b64")
        change = replace(
            one,
            opcode="sub.u64" if "to" in one.modifiers else "add.u64",
            operands=(one.operands[0], offset, str(base)),
        )
        return [*code(f"mov.u64 {offset}, {one.operands[1]}"), change]
    pointer = (
        next((part for part in one.operands if part.startswith("[")), one.operands[-1])
        .strip("[]")
        .partition("+")[0]
    )
    if pointer not in suspects:
        return [one]
    real, offset, window, is_in = (kernel.register(kind) for kind in ("b64", "b64", "b64", "pred"))
    lines = [
        f"mov.u64 {real}, {pointer}; shr.u64 {window}, {pointer}, 32; and.b64 {offset}, {pointer}, 0xffffffff"
    ]
    lines += [
        f"setp.eq.u64 {is_in}, {window}, {base}; @{is_in} cvta.{space}.u64 {real}, {offset}"
        for space, base in WINDOWS.items()
    ]
    operands = tuple(part.replace(pointer, real) if part.startswith("[") else part for part in one.operands)
    return [
        *code(";".join(lines)),
        replace(one, operands=(operands[0], real) if one.operation == "isspacep" else operands),
    ]
