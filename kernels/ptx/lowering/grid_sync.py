"""Makes the workspace of `grid.sync()` a variable of the module.

Cooperative groups have the barrier as plain code, and take only its address from the driver, in two special registers.
Numba calls a library for all of it. `pausing/waiting.py` lets blocks pass it that cannot all run at once.
"""

from ..effects import derived_from
from ..syntax import Function, Instruction, Module, Statement, Symbol, code
from .library import is_missing, library

WORKSPACE = "$sw_grid"
REGISTERS = HIGH, LOW = "%envreg1", "%envreg2"

# The first block adds so much that the word's top bit turns over once all have come.
_FOR_NUMBA = """.version 7.0 .target sm_50 .address_size 64
.func (.param .b64 handle) cudaCGGetIntrinsicHandle(.param .b32 scope) { st.param.b64 [handle], 1; ret; }
.func (.param .b32 status) cudaCGSynchronize(.param .b64 group, .param .b32 flags) {
    .reg .b32 x, y, z, share, before; .reg .b64 word; .reg .pred p;
    bar.sync 0;
    mov.u32 x, %tid.x; mov.u32 y, %tid.y; mov.u32 z, %tid.z; or.b32 x, x, y; or.b32 x, x, z;
    setp.ne.u32 p, x, 0; @p bra passed;
    mov.u32 x, %nctaid.x; mov.u32 y, %nctaid.y; mov.u32 z, %nctaid.z; mul.lo.u32 x, x, y; mul.lo.u32 x, x, z;
    sub.u32 share, 0x80000001, x;
    mov.u32 x, %ctaid.x; mov.u32 y, %ctaid.y; mov.u32 z, %ctaid.z; or.b32 x, x, y; or.b32 x, x, z;
    setp.eq.u32 p, x, 0; selp.u32 share, share, 1, p;
    mov.u32 x, %envreg2; mov.u32 y, %envreg1; mov.b64 word, {x, y};
    membar.gl; atom.global.add.u32 before, [word+4], share;
waiting:
    ld.volatile.global.u32 z, [word+4]; xor.b32 z, z, before; setp.ge.s32 p, z, 0; @p bra waiting;
    membar.gl;
passed:
    bar.sync 0; st.param.b32 [status], 0; ret;
}"""


def declare(module: Module) -> None:
    if is_missing(module, "cudaCGSynchronize"):
        module.functions |= library(_FOR_NUMBA)
    workspace = Symbol("global", WORKSPACE, "u32", 2, 8)
    if workspace not in module.variables and any(map(finds_workspace, module.functions.values())):
        module.variables.append(workspace)


def finds_workspace(function: Function) -> bool:
    return any(HIGH in one.operands or LOW in one.operands for one in function.instructions())


def workspace_pointers(function: Function) -> set[str]:
    """What is done through these decides only when threads go on, and not what they compute."""
    return derived_from(function, REGISTERS) if finds_workspace(function) else set()


def point_to_workspace(module: Module, is_cooperative: bool) -> None:
    """In any other launch the address is 0, as under CUDA, and `grid.sync()` traps."""

    def pointed(function: Function, one: Statement) -> list[Statement]:
        if not isinstance(one, Instruction) or not {HIGH, LOW} & set(one.operands):
            return [one]
        address, low, high = (function.register(kind) for kind in ("b64", "b32", "b32"))
        halves = (
            f"mov.u64 {address}, {WORKSPACE if is_cooperative else 0}; mov.b64 {{{low},{high}}}, {address}"
        )
        return [*code(halves), one.renamed({LOW: low, HIGH: high})]

    for function in module.functions.values():
        function.body = [new for one in function.body for new in pointed(function, one)]
