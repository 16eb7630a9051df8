"""What instructions read and write. Only those listed here are known, so any other is refused."""

from .syntax import NAME, Instruction

CARRY = "%carry"  # Stands for the carry flag, which is in no register.

_COMPUTING = """
    abs add addc and bfe bfi bfind bmsk brev clz cnot copysign cos cvt cvta div dp2a dp4a ex2 fma fns isspacep lg2
    lop3 mad mad24 madc max min mov mul mul24 neg not or popc prmt rcp rem rsqrt sad selp set setp shf shl shr sin
    slct sqrt sub subc szext tanh testp xor
    vabsdiff vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4
    vset vset2 vset4 vshl vshr vsub vsub2 vsub4
"""
COMPUTING = frozenset(_COMPUTING.split())
WARP_WIDE = frozenset(
    ("shfl", "vote", "match", "redux", "elect", "mma", "wmma", "ldmatrix", "stmatrix", "movmatrix")
)
# A `.pragma` has no operation.
_WITHOUT_RESULT = {"", "st", "red", "cp", "bra", "brx", "ret", "exit", "trap"}
_WITHOUT_RESULT |= {"membar", "fence", "prefetch", "prefetchu", "nanosleep", "stackrestore"}
KNOWN = COMPUTING | WARP_WIDE | _WITHOUT_RESULT
KNOWN |= {"ld", "ldu", "atom", "bar", "barrier", "call", "activemask", "alloca", "stacksave"}


def has_result(instruction: Instruction) -> bool:
    operation, operands = instruction.operation, instruction.operands
    if operation in ("bar", "barrier"):
        return "red" in instruction.modifiers
    if operation == "call":
        return operands[0].startswith("(")
    return bool(operands) and operation not in _WITHOUT_RESULT and not operands[0].startswith("[")


def written(instruction: Instruction) -> list[str]:
    names = NAME.findall(instruction.operands[0]) if has_result(instruction) else []
    return [*names, CARRY] if "cc" in instruction.modifiers else names


def read(instruction: Instruction) -> list[str]:
    names = NAME.findall(" ".join((instruction.guard, *instruction.operands[has_result(instruction) :])))
    return [*names, CARRY] if instruction.operation in ("addc", "subc", "madc") else names


def targets(instruction: Instruction) -> tuple[str, ...]:
    """The labels that it may jump to."""
    return {"bra": instruction.operands, "brx": instruction.operands[1:]}.get(instruction.operation, ())


def callee(instruction: Instruction) -> str:
    """The function that it calls, if it is a call."""
    return instruction.operands[has_result(instruction)] if instruction.operation == "call" else ""


def call_parameters(call: Instruction) -> tuple[list[str], list[str]]:
    """The names of its results, and those of its arguments."""
    results, _, arguments = (*([] if has_result(call) else [""]), *call.operands, "")[:3]
    return NAME.findall(results), NAME.findall(arguments)


def is_barrier(instruction: Instruction) -> bool:
    return instruction.operation in ("bar", "barrier") and "warp" not in instruction.modifiers


def member_mask(instruction: Instruction) -> str:
    """The lanes that must all execute it, if it is a collective of a warp."""
    is_collective = instruction.operation in WARP_WIDE or instruction.opcode == "bar.warp.sync"
    if not (is_collective and "sync" in instruction.modifiers):
        return ""
    return "-1" if "aligned" in instruction.modifiers else instruction.operands[-1]


def is_poll(instruction: Instruction) -> bool:
    """Whether it can see what another thread writes meanwhile, or reads a clock."""
    if instruction.operation == "ld":
        return bool({"volatile", "relaxed", "acquire", "cv", "cg"} & set(instruction.modifiers))
    return instruction.operation == "atom" or any(
        name.startswith(("%clock", "%globaltimer")) for name in instruction.operands
    )


def assumes_convergence(instruction: Instruction) -> bool:
    """Whether its effect depends on which lanes happen to execute it together."""
    if instruction.operation in ("ld", "st"):
        return "volatile" in instruction.modifiers and "global" not in instruction.modifiers
    return instruction.operation == "activemask" or (
        instruction.operation in WARP_WIDE and not member_mask(instruction)
    )
