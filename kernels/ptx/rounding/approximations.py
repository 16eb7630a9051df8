"""Keeps the bits of approximate instructions, such as those of `__sinf` and of a fast division.

The assembler computes one with a constant operand itself, and more exactly than the GPU would. Rewriting makes
constants of `gridDim` and of inlined arguments, and hides those that are saved at a pause. So a constant operand is
computed again just before its use, and any other is hidden from the assembler.

A fast division is a product with a reciprocal, which the assembler may fuse with a sum. That product is written out.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from ..instructions import COMPUTING, callee, read, written
from ..syntax import BYTES, NAME, Function, Instruction, Module, Statement, code

# The assembler scales a divisor whose reciprocal is not a normal number. These are floats, as PTX writes them.
_TINY, _UP = "0f00800000", "0f4B800000"  # 2^-126 and 2^24.
_HUGE, _DOWN = "0f7E800000", "0f3E800000"  # 2^126 and 1/4.
_ONE = "0f3F800000"
_LONGEST_CHAIN = 64  # Instructions that lead to one constant.
_PROPAGATING = {"mov", "cvt", "neg", "abs", "add", "sub", "mul", "fma", "div", "rcp", "sqrt", "rsqrt"}
_PROPAGATING |= {"ex2", "lg2", "sin", "cos"}


def is_approximate(one: Statement) -> bool:
    return isinstance(one, Instruction) and bool({"approx", "full"} & set(one.modifiers))


def write_out_products(function: Function, may_fuse: Callable[[Instruction], bool]) -> None:
    """Of each fast division whose result reaches an instruction that `may_fuse`."""
    addends = {name for one in function.instructions() if may_fuse(one) for name in read(one)}
    for one in reversed(list(function.instructions())):
        if one.operation in ("mov", "neg") and one.operands[0] in addends:
            addends.update(read(one))

    def has_product(one: Statement) -> bool:
        if not (isinstance(one, Instruction) and is_approximate(one) and one.operands[0] in addends):
            return False
        return not one.guard and (one.operation == "div" or one.opcode == "rcp.approx.f32")

    function.body = [
        new for one in function.body for new in (_as_product(function, one) if has_product(one) else [one])
    ]


def _as_product(function: Function, division: Statement) -> list[Statement]:
    """What the assembler makes of it, as nvdisasm shows."""
    assert isinstance(division, Instruction)
    ftz, lines = ".ftz" if "ftz" in division.modifiers else "", list[str]()

    def new(opcode: str, *operands: str) -> str:
        result = function.register("pred" if opcode.startswith("setp") else "f32")
        lines.append(f"{opcode}.f32 {result}, {', '.join(operands)}")
        return result

    a, b = division.operands[-2], new("mov", division.operands[-1])
    size = new("abs", b)
    is_huge, is_tiny = new(f"setp.gt{ftz}", size, _HUGE), new("setp.lt", size, _TINY)
    if division.operation == "rcp":
        a = new("selp", _DOWN, new("selp", _UP, _ONE, is_tiny), is_huge)
        b = new("mul", b, a)
    else:
        scalings = [(is_huge, _DOWN)] if "full" in division.modifiers else []
        for test, scale in scalings if ftz else [*scalings, (is_tiny, _UP)]:
            b, a = (new("selp", new(f"mul{ftz}", x, scale), x, test) for x in (b, a))
    inverse = new("rcp.approx.ftz", b)
    lines.append(f"mul{ftz}.f32 {division.operands[0]}, {inverse}, {a}")
    return code(";".join(lines), division.source)


def constants_of(function: Function) -> dict[str, list[Instruction]]:
    """The registers that hold a constant, each with the instructions that compute it, in order."""
    changes = Counter(name for one in function.instructions() for name in written(one))
    chains: dict[str, list[Instruction]] = {}
    for one in function.instructions():
        names = written(one)
        is_pure = one.operation in COMPUTING and not one.guard and all(changes[name] == 1 for name in names)
        if is_pure and all(name in chains for name in read(one)):
            chain = list(dict.fromkeys([*(step for name in read(one) for step in chains[name]), one]))
            chains |= dict.fromkeys(names if len(chain) <= _LONGEST_CHAIN else (), chain)
    return chains


def take_constant_arguments(
    module: Module, function: Function, is_folded: Callable[[Instruction], bool]
) -> None:
    """Where every call gives a function one number, the assembler may fold an approximation of that parameter."""
    folded = [at for at, one in enumerate(function.body) if isinstance(one, Instruction) and is_folded(one)]
    numbers = _constant_arguments(module, function) if folded else {}
    for at in folded:
        one = function.body[at]
        assert isinstance(one, Instruction)
        *others, operand = one.operands
        load, *more = [other for other in function.instructions() if operand in written(other)] or [one]
        if load.opcode.startswith("ld.param") and not more:
            function.body[at] = replace(
                one, operands=(*others, numbers.get(_place(load.operands[1]), operand))
            )


def _constant_arguments(module: Module, function: Function) -> dict[str, str]:
    """The parameters for which every call gives the same float."""
    given = defaultdict[str, set[str]](set)
    for caller in module.functions.values():
        constants = constants_of(caller)
        moved = {
            name: steps[0].operands[1]
            for name, steps in constants.items()
            if all(one.operation == "mov" for one in steps)
        }
        stores = (one.operands for one in caller.instructions() if one.opcode.startswith("st.param"))
        stored = {_place(place): moved.get(value, value) for place, value in stores}
        for call in (one for one in caller.instructions() if callee(one) == function.name):
            for parameter, name in zip(function.parameters, NAME.findall(call.operands[-1]), strict=False):
                given[parameter.name].add(stored.get(name, ""))
    return {name: value for name, (value, *others) in given.items() if not others and value.startswith("0f")}


def _place(operand: str) -> str:
    return operand.strip("[]").removesuffix("+0")


def settle_operands(
    function: Function, constants: Mapping[str, list[Instruction]], computed: Collection[str]
) -> list[Instruction]:
    """Returns the approximations that the native build may have folded. It folds none of a `computed` register.

    `constants` has the instructions as they were, since the assembler folds none whose rounding is pinned.
    """
    varying, body = _varying(function), list[Statement]()
    foldable = [
        one
        for one in function.instructions()
        if is_approximate(one) and one.operands[-1] not in varying and one.operands[-1] not in computed
    ]
    for one in function.body:
        if isinstance(one, Instruction) and is_approximate(one):
            *others, operand = one.operands
            if operand in constants:
                steps = constants[operand]
                own = [name for step in steps for name in written(step) if name in function.registers]
                names = {name: function.register(function.registers[name]) for name in own}
                body += [step.renamed(names) for step in steps]
                operand = names[operand]
            elif operand in function.registers and operand not in varying:
                operand, hiding = _hidden(function, operand)
                body += hiding
            one = replace(one, operands=(*others, operand))
        body.append(one)
    function.body = body
    return foldable


def _hidden(function: Function, register: str) -> tuple[str, list[Statement]]:
    """A copy, by way of a zero that is known only when the kernel runs."""
    bits = 8 * BYTES[function.registers[register]]
    size, is_absurd, zero = (function.register(kind) for kind in ("b32", "pred", f"b{bits}"))
    copy = function.register(function.registers[register])
    return copy, code(f"""mov.u32 {size}, %dynamic_smem_size; setp.eq.u32 {is_absurd}, {size}, 0x7fff0000
        selp.b{bits} {zero}, 1, 0, {is_absurd}; xor.b{bits} {copy}, {register}, {zero}""")


def _varying(function: Function) -> set[str]:
    """The registers that can never become constants, since each of their values is made from a float in memory."""
    parameters = {one.name for one in function.parameters if function.is_kernel}
    instructions = list(function.instructions())
    found = {name for one in instructions for name in written(one)}

    def varies(one: Instruction) -> bool:
        if one.operation == "ld":
            return bool({"global", "shared", "const"} & set(one.modifiers) or parameters & set(one.names()))
        is_float = one.operation in _PROPAGATING and (one.operation == "mov" or "f" in one.modifiers[-1])
        return is_float and not found.isdisjoint(one.operands[1:])

    while steady := {name for one in instructions if not varies(one) for name in written(one)} & found:
        found -= steady
    return found
