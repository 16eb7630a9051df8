"""Writes each float operation with the rounding that the native build gives it.

A `mul` and an `add` with no rounding modifier may be fused by the assembler or not, as it sees fit, and a pause or an
unrolled loop could change its mind. To learn what it does, some `add`s at a time are forbidden to fuse. If the machine
code keeps its numbers of sums, products and fused operations, those were not fused. Otherwise the fusions are written
out, and must give those numbers again. Where either of two products could be the fused one, it must give the very
machine code. Failing that the likeliest is taken, with a note.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

from ..assembler import VOLTA, assemble, machine_code
from ..instructions import written
from ..printer import to_text
from ..syntax import Function, Instruction, Module, Statement, code

_FLOATS = ("f16", "f16x2", "bf16", "bf16x2", "f32", "f64")

# The low 9 bits of a 16-byte instruction, as nvdisasm shows them: FMUL, FADD, FFMA, their D forms, and their H forms.
_FLOAT_OPCODES = (0x20, 0x21, 0x23, 0x28, 0x29, 0x2B, 0x30, 0x31, 0x32, 0x35)
_FUSED_OPCODES = (0x23, 0x2B, 0x31, 0x35)

Position = tuple[str, int]  # A function, and an index in its body.
Question = Callable[[list[Position]], bool]


class Product(NamedTuple):
    """An operand of a sum that comes from a `mul`."""

    operand: int
    at: int  # The index of the `mul`.
    is_negated: bool


def pin_roundings(module: Module, architecture: int) -> list[str]:
    """Returns a note for each operation whose native rounding could not be found."""
    loose = {
        (f.name, n): one for f in module.functions.values() for n, one in enumerate(f.body) if _is_loose(one)
    }
    sums = [position for position, one in loose.items() if one.operation != "mul"]  # pyright: ignore
    definitions = {name: _definitions(function) for name, function in module.functions.items()}
    products = {(name, n): _products(module.functions[name], definitions[name], n) for name, n in sums}

    def build(pinned: Collection[Position]) -> list[bytes]:
        functions = {
            name: replace(
                f, body=[_pinned(one) if (name, n) in pinned else one for n, one in enumerate(f.body)]
            )
            for name, f in module.functions.items()
        }
        return machine_code(assemble(to_text(replace(module, functions=functions)), architecture))

    fused, notes = dict[Position, Product](), list[str]()
    if 0 < len(sums) < len(loose):
        native = build(())

        def matters(pinned: Collection[Position]) -> bool:
            return tally(build(set(pinned)), architecture) != tally(native, architecture)

        def are_all_fused(group: list[Position]) -> bool:
            """Writing out a fusion that the assembler does not make would add one, and nothing takes one away."""
            if len(group) < 2 or any(len(products[at]) != 1 for at in group):
                return False
            trial, chosen = deepcopy(module), {at: products[at][0] for at in group}
            for function in trial.functions.values():
                function.body = _with_fusions(function, chosen)
            found = machine_code(assemble(to_text(trial), architecture))
            return tally(found, architecture) == tally(native, architecture)

        alike = defaultdict[object, list[Position]](list)
        for at in sums:
            body = module.functions[at[0]].body
            is_near = [_is_straight(body, one.at, at[1]) for one in products[at]]
            alike[at if len(is_near) > 1 else tuple(is_near)].append(at)
        certain, changing = _those_that_matter(list(alike.values()), matters, are_all_fused)
        fused |= {at: products[at][0] for at in certain}
        # A sum of constants changes the code too, since once pinned it is not folded.
        changing = [
            at
            for at in changing
            if products[at] or architecture < VOLTA or _fusions(build({at})) < _fusions(native)
        ]
        with ThreadPoolExecutor() as pool:
            shown = pool.map(
                lambda at: _shown_fusion(module, at, products[at], native, architecture), changing
            )
            for position, product in zip(changing, shown, strict=True):
                if likeliest := product or next(iter(products[position]), None):
                    fused[position] = likeliest
                if not product:
                    notes.append(
                        f"{loose[position].source}: this sum may round otherwise than in the native kernel."
                    )  # pyright: ignore
    for function in module.functions.values():
        function.body = [_pinned(one) if _is_loose(one) else one for one in _with_fusions(function, fused)]
    return notes


def _those_that_matter(
    groups: list[list[Position]], matters: Question, are_all_fused: Question
) -> tuple[list[Position], list[Position]]:
    """Those that are known to be fused, and those that must be looked at one by one. Groups are halved to find them."""
    fused, single = list[Position](), list[Position]()
    with ThreadPoolExecutor() as pool:
        while groups:
            groups = [group for group, does in zip(groups, pool.map(matters, groups), strict=True) if does]
            answers = list(zip(groups, pool.map(are_all_fused, groups), strict=True))
            fused += [at for group, are_all in answers if are_all for at in group]
            single += [group[0] for group in groups if len(group) == 1]
            mixed = [group for group, are_all in answers if not are_all and len(group) > 1]
            groups = [
                half for group in mixed for half in (group[: len(group) // 2], group[len(group) // 2 :])
            ]
    return fused, single


def _shown_fusion(
    module: Module, position: Position, products: list[Product], native: list[bytes], architecture: int
) -> Product | None:
    function, index = module.functions[position[0]], position[1]
    for product in products:
        trial = replace(function, registers=dict(function.registers))
        for body in _spellings(trial, index, product, [one for one in products if one != product]):
            text = to_text(
                replace(module, functions={**module.functions, function.name: replace(trial, body=body)})
            )
            found = machine_code(assemble(text, architecture))
            if found == native or (
                len(products) == 1 and tally(found, architecture) == tally(native, architecture)
            ):
                return product
    return None


def _spellings(
    function: Function, index: int, product: Product, others: list[Product]
) -> list[list[Statement]]:
    """The fusion written out, and forced by forbidding the other. Their order sways the assembler's schedule."""
    body, found = function.body, [_with_fusions(function, {(function.name, index): product})]
    for other in others:
        pinned, rest = _pinned(body[other.at]), [*body[: other.at], *body[other.at + 1 :]]
        places = dict.fromkeys((other.at, product.at, index - 1, *range(max(0, other.at - 4), other.at)))
        found += [[*rest[:at], pinned, *rest[at:]] for at in places if _is_straight(body, at, other.at)]
    return found


def tally(functions: list[bytes], architecture: int) -> object:
    """How often each float operation occurs, whatever the order and the registers. Before Volta, all of the code."""
    if architecture < VOLTA:
        return functions
    opcodes = (
        int.from_bytes(one[at : at + 2], "little") % 512 for one in functions for at in range(0, len(one), 16)
    )
    return Counter(opcode for opcode in opcodes if opcode in _FLOAT_OPCODES)


def _fusions(functions: list[bytes]) -> int:
    counts: Any = tally(functions, VOLTA)
    return sum(counts[opcode] for opcode in _FUSED_OPCODES)


def _is_straight(body: list[Statement], a: int, b: int) -> bool:
    return all(isinstance(one, Instruction) and one.operation != "bra" for one in body[min(a, b) : max(a, b)])


def _is_loose(one: Statement) -> bool:
    if not isinstance(one, Instruction) or one.operation not in ("add", "sub", "mul"):
        return False
    return one.modifiers[-1] in _FLOATS and not {"rn", "rz", "rm", "rp"} & set(one.modifiers)


def _pinned(one: Statement) -> Statement:
    assert isinstance(one, Instruction)
    return replace(one, opcode=".".join([one.operation, "rn", *one.modifiers]))


def _definitions(function: Function) -> dict[str, list[int]]:
    found = defaultdict(list)
    for index, one in enumerate(function.body):
        for name in written(one) if isinstance(one, Instruction) else ():
            found[name].append(index)
    return found


def _products(function: Function, definitions: dict[str, list[int]], index: int) -> list[Product]:
    total, found = function.body[index], []
    assert isinstance(total, Instruction)
    for operand in (1, 2):
        name, is_negated, seen = total.operands[operand], False, set()
        while len(places := definitions.get(name, [])) == 1 and name not in seen:
            seen.add(name)
            one = function.body[places[0]]
            assert isinstance(one, Instruction)
            if one.guard or one.operands[0] != name:
                break
            if one.operation == "mul" and _is_loose(one) and one.modifiers[-1] == total.modifiers[-1]:
                found.append(Product(operand, places[0], is_negated))
            elif one.operation == "mov" or (one.operation == "neg" and one.modifiers[-1] in _FLOATS):
                name, is_negated = one.operands[1], is_negated != (one.operation == "neg")
    return found


def _with_fusions(function: Function, fused: dict[Position, Product]) -> list[Statement]:
    """The factors are copied where the product is taken, since their registers may change before the sum."""
    replacements = {index: [one] for index, one in enumerate(function.body)}
    for (name, index), product in fused.items():
        if name != function.name:
            continue
        total, multiplication = function.body[index], function.body[product.at]
        assert isinstance(total, Instruction) and isinstance(multiplication, Instruction)
        kind, register_type = total.modifiers[-1], function.registers[total.operands[0]]
        a, b, c = (function.register(register_type) for _ in range(3))
        subtracts, move = total.operation == "sub", f"mov.{register_type}"
        first = f"neg.{kind}" if product.is_negated != (subtracts and product.operand == 2) else move
        replacements[product.at][:0] = code(
            f"{first} {a}, {multiplication.operands[1]}; {move} {b}, {multiplication.operands[2]}"
        )
        other = f"neg.{kind}" if subtracts and product.operand == 1 else move
        fma = replace(
            total, opcode=".".join(["fma.rn", *total.modifiers]), operands=(total.operands[0], a, b, c)
        )
        replacements[index] = [*code(f"{other} {c}, {total.operands[3 - product.operand]}"), fma]
    return [one for statements in replacements.values() for one in statements]
