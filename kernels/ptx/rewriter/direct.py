"""The direct forms of a kernel: the user's code as it is, for blocks that are proved to end soon.

They never look at the clock, and never pause. One runs a box of the user's grid, and the host chooses a box that is
certain to end in time. It has a gate, since it may be queued behind a launch that has not ended. Even that costs a few
per cent if a block lives for two microseconds, so another is wholly untouched, for a launch that is certain to be due.
"""

import struct
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import pairwise

from ..addresses import Dimensions
from ..bounds.cost import CostBound
from ..instructions import COMPUTING
from ..syntax import Function, Instruction, Label, Source, Statement, Symbol, code
from .runtime import call

# It follows the user's parameters: the `Control` that is its gate, the box's first block, and the user's grid.
BOX = struct.Struct("<Q6I")
LONGEST_UNTOUCHED = 3000  # Instructions. The assembler takes its time over each form.
_PARAMETER = Symbol("param", "$sw_box", "b8", BOX.size, 8)
_RETURN = Instruction("ret")


@dataclass(frozen=True)
class DirectForm:
    """Its kernels are in the same module as the pausable form."""

    cost: CostBound
    boxed: str
    untouched: str = ""  # A long kernel has none, nor does one that can fail.


def direct_kernels(
    kernel: Function, grid: Dimensions, trap_site: Callable[[Source | None], int]
) -> list[Function]:
    """An extent of 0 is given at each launch."""
    if len(kernel.body) > LONGEST_UNTOUCHED or any(one.operation == "trap" for one in kernel.instructions()):
        return [_boxed(kernel, grid, trap_site)]
    known = {f"%nctaid.{axis}": str(extent) for axis, extent in zip("xyz", grid, strict=True) if extent}
    untouched = _copy(kernel, "untouched")
    untouched.body = [
        replace(one, operands=tuple(known.get(part, part) for part in one.operands))
        if isinstance(one, Instruction)
        else one
        for one in kernel.body
    ]
    return [_boxed(kernel, grid, trap_site), untouched]


def _copy(kernel: Function, form: str) -> Function:
    return replace(deepcopy(kernel), name=f"{kernel.name}${form}")


def _boxed(kernel: Function, grid: Dimensions, trap_site: Callable[[Source | None], int]) -> Function:
    direct = _copy(kernel, "boxed")
    direct.parameters.append(_PARAMETER)
    control, is_open, is_shut = (direct.register(kind) for kind in ("b64", "b32", "pred"))

    def coordinate(name: str) -> tuple[str, list[Statement]]:
        """Each use computes it again, which the assembler can do with no register."""
        axis, value, first = "xyz".index(name[-1]), direct.register("b32"), direct.register("b32")
        is_extent = name.startswith("%nctaid")
        if grid[axis] == 1 or (is_extent and grid[axis]):
            return value, code(f"mov.u32 {value}, {grid[axis] if is_extent else 0}")
        if is_extent:
            return value, code(f"ld.param.u32 {value}, [{_PARAMETER.name}+{20 + 4 * axis}]")
        return value, code(f"""ld.param.u32 {first}, [{_PARAMETER.name}+{8 + 4 * axis}]
            mov.u32 {value}, {name}; add.u32 {value}, {value}, {first}""")

    def failing(trap: Instruction) -> list[Statement]:
        number, wide, after = direct.register("b64"), direct.register("b64"), direct.fresh("after")
        found = code(f"@{f'!{trap.guard}'.removeprefix('!!')} bra {after}" if trap.guard else "")
        found += code(f"mov.u64 {number}, 0")
        for axis in "zyx":
            (extent, find_extent), (index, find_index) = (coordinate(f"%{n}ctaid.{axis}") for n in ("n", ""))
            found += [*find_extent, *find_index]
            found += code(f"""cvt.u64.u32 {wide}, {extent}; mul.lo.u64 {number}, {number}, {wide}
                cvt.u64.u32 {wide}, {index}; add.u64 {number}, {number}, {wide}""")
        return [
            *found,
            *call(direct, "fail", control, number, trap_site(trap.source)),
            *code("exit"),
            Label(after),
        ]

    def moved(one: Statement) -> list[Statement]:
        if isinstance(one, Label):
            return [one]
        if one.operation == "trap":
            return failing(one)
        found = {part: coordinate(part) for part in one.operands if part.startswith(("%ctaid.", "%nctaid."))}
        operands = tuple(found[part][0] if part in found else part for part in one.operands)
        return [*(new for _, lines in found.values() for new in lines), replace(one, operands=operands)]

    guard = _guard_length(kernel.body)
    direct.body = [
        *(new for one in kernel.body[:guard] for new in moved(one)),
        *code(f"ld.param.u64 {control}, [{_PARAMETER.name}]"),
        *call(direct, "is_open", control, result=is_open),
        *code(f"setp.eq.u32 {is_shut}, {is_open}, 0; @{is_shut} ret"),
        *(new for one in kernel.body[guard:] for new in moved(one)),
    ]
    return direct


def _guard_length(body: list[Statement]) -> int:
    """How many statements at its start only let idle threads leave, as `if (i >= n) return` does. They need no gate."""
    ends = {
        (one.name,) for one, following in pairwise(body) if isinstance(one, Label) and following == _RETURN
    }
    length = 0
    for at, one in enumerate(body):
        if isinstance(one, Label):
            break
        if one.operation == "ret" or (one.operation == "bra" and one.operands in ends):
            length = at + 1
        elif one.operation not in COMPUTING and not one.opcode.startswith("ld.param"):
            break
    return length
