"""The direct form of a kernel: the user's code as it is, for blocks that are proved to end soon.

It never looks at the clock, and never pauses. It runs a box of the user's grid, and the host chooses a box that is
certain to end in time. Its only addition is a gate, since it may be queued behind a launch that has not ended.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..addresses import Dimensions
from ..bounds.cost import CostBound
from ..syntax import Function, Instruction, Label, Source, Statement, Symbol, code
from .runtime import call

# It follows the user's parameters: the `Control` that is its gate or 0, the box's first block, and the user's grid.
BOX = struct.Struct("<Q6I")
_PARAMETER = Symbol("param", "$sw_box", "b8", BOX.size, 8)


@dataclass(frozen=True)
class DirectForm:
    kernel: str  # In the same module as the pausable form.
    cost: CostBound


def direct_kernel(kernel: Function, grid: Dimensions, trap_site: Callable[[Source | None], int]) -> Function:
    """An extent of 0 is given at each launch."""
    direct = replace(
        kernel,
        name=f"{kernel.name}$direct",
        parameters=[*kernel.parameters, _PARAMETER],
        directives=dict(kernel.directives),
        registers=dict(kernel.registers),
        variables=list(kernel.variables),
    )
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

    direct.body = [
        *code(f"ld.param.u64 {control}, [{_PARAMETER.name}]"),
        *call(direct, "is_open", control, result=is_open),
        *code(f"setp.eq.u32 {is_shut}, {is_open}, 0; @{is_shut} ret"),
        *(new for one in kernel.body for new in moved(one)),
    ]
    return direct
