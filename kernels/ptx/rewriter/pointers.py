"""Makes pointers to local, shared and constant memory the same in every process.

A generic pointer is an offset plus the base of a window, and each process has its windows elsewhere. One may be
saved in any register or word of memory, so the user's code sees fixed bases, and each access translates its address.

The window of constants lies in global memory, so the compiler may also read it with a global load.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

from ..instructions import read, written
from ..syntax import Function, Instruction, Module, Source, Statement, code

WINDOWS = {"local": 0xF0000001, "shared": 0xF0000002, "const": 0xF0000003}  # Upper halves, as in runtime.cu.
_SPACES = {*WINDOWS, "global", "param"}
_STORING = ("st", "atom", "red")
_MEMORY = ""  # Among the registers that may hold a pointer, it stands for all of memory.


def is_generic(one: Instruction) -> bool:
    """Whether it makes a generic pointer, or may follow one."""
    spaces = _SPACES.intersection(modifier.partition(":")[0] for modifier in one.modifiers)
    if one.operation in ("cvta", "isspacep"):
        return one.operation == "isspacep" or spaces != {"global"}
    return not spaces and any(operand.startswith("[") for operand in one.operands)


def stores_constant_pointers(module: Module) -> bool:
    """Whether any of its functions may put a pointer to constant data in memory, where a later launch finds it."""
    return any(_MEMORY in _holders(one, _made(one, ["const"])) for one in module.functions.values())


def shares_constant_pointer(module: Module, kernel: Function) -> Source | None:
    """A line that stores a pointer to constant data where another module may find it."""
    pointers = _holders(kernel, _made(kernel, ["const"]), through_memory=False)
    variables = {one.name for one in module.variables}
    addresses = (one for one in kernel.instructions() if one.operation in ("mov", "cvta"))
    own = [one.operands[0] for one in addresses if variables.intersection(read(one))]
    own = variables | _holders(kernel, own, through_memory=False)
    for one in kernel.instructions():
        if one.opcode.startswith("st.global") and one.opcode.endswith("64"):
            address, *values = read(replace(one, guard=""))
            if pointers.intersection(values) and address not in own:
                return one.source
    return None


def fix_windows(function: Function, finds_constants: bool) -> None:
    """`finds_constants` tells whether memory may hold pointers to constant data when it begins."""
    found = [_MEMORY] if finds_constants else []
    suspects = _holders(function, [*_made(function, WINDOWS), *found])
    constants = _holders(function, [*_made(function, ["const"]), *found])
    spaces = [one for one in WINDOWS if _made(function, [one]) or (one == "const" and finds_constants)]

    def fixed(one: Statement) -> list[Statement]:
        if not isinstance(one, Instruction):
            return [one]
        if one.operation == "cvta":
            return _converted(function, one) if is_generic(one) else [one]
        if is_generic(one):
            return _translated(function, one, suspects, spaces)
        is_global_load = "global" in one.modifiers and one.operation not in _STORING
        return _translated(function, one, constants, ["const"]) if is_global_load else [one]

    function.body = [new for one in function.body for new in fixed(one)]


def _space(conversion: Instruction) -> str:
    return conversion.modifiers[-2].partition(":")[0]


def _made(function: Function, spaces: Collection[str]) -> list[str]:
    """The registers in which it makes generic pointers to these spaces."""
    conversions = (one for one in function.instructions() if one.operation == "cvta")
    return [one.operands[0] for one in conversions if "to" not in one.modifiers and _space(one) in spaces]


def _holders(function: Function, first: Iterable[str], through_memory: bool = True) -> set[str]:
    """A pointer goes on through any arithmetic, and through any load once one is stored."""
    instructions, found, count = list(function.instructions()), set(first), 0
    from_the_host = {one.name for one in function.parameters if function.is_kernel}
    while len(found) > count:
        count = len(found)
        for one in instructions:
            values = replace(
                one, operands=tuple("0" if part.startswith("[") else part for part in one.operands)
            )
            is_offset = one.opcode.startswith("cvta.to") and _space(one) != "global"
            has_pointer = bool(found.intersection(read(values))) and not (
                is_offset or one.operation == "setp"
            )
            if has_pointer and one.operation in _STORING and through_memory:
                found.add(_MEMORY)
            is_load = one.operation in ("ld", "ldu", "atom") and from_the_host.isdisjoint(one.names())
            if has_pointer or (_MEMORY in found and is_load):
                found.update(written(one))
    return found


def _converted(function: Function, one: Instruction) -> list[Statement]:
    base, offset = WINDOWS[_space(one)] << 32, function.register("b64")
    opcode = "sub.u64" if "to" in one.modifiers else "add.u64"
    change = replace(one, opcode=opcode, operands=(one.operands[0], offset, str(base)))
    return [*code(f"mov.u64 {offset}, {one.operands[1]}"), change]


def _translated(
    function: Function, one: Instruction, suspects: set[str], spaces: Iterable[str]
) -> list[Statement]:
    """The address is the last operand in brackets, or else the last of all."""
    at = max(
        (n for n, part in enumerate(one.operands) if part.startswith("[")), default=len(one.operands) - 1
    )
    pointer, _, displacement = one.operands[at].strip("[]").partition("+")
    if pointer not in suspects:
        return [one]
    real, shift, window, is_in = (function.register(kind) for kind in ("b64", "b64", "b64", "pred"))
    # The register of `table[x + 128]` may point before the table, so the nearest window counts. The displacement is
    # left out, so that the assembler translates a struct's address once for all its members.
    lines = [
        f"mov.u64 {real}, {pointer}; add.u64 {window}, {pointer}, {2**31}; shr.u64 {window}, {window}, 32"
    ]
    for space in spaces:
        lines.append(f"""mov.u64 {shift}, 0; cvta.{space}.u64 {shift}, {shift}
            sub.u64 {shift}, {shift}, {WINDOWS[space] << 32}
            setp.eq.u64 {is_in}, {window}, {WINDOWS[space]}; selp.u64 {shift}, {shift}, 0, {is_in}
            add.u64 {real}, {real}, {shift}""")
    address = f"[{real}+{displacement or 0}]" if one.operands[at].startswith("[") else real
    return [
        *code(";".join(lines)),
        replace(one, operands=(*one.operands[:at], address, *one.operands[at + 1 :])),
    ]
