"""Writes each float operation with the rounding that the native build gives it.

A `mul` and an `add` with no rounding modifier may be fused by the assembler or not, as it sees fit, and a pause or an
unrolled loop could change its mind. To learn what it does, each instruction is given a line of its own, and the
assembler's line table then tells what became of it. Each fusion is written out, and every other operation is forbidden
to fuse. That form is assembled too, and each operation must have fared as it did at first. Any doubt gives a note.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

from ..assembler import assemble, assemble_with_lines
from ..instructions import written
from ..printer import to_text
from ..syntax import Function, Instruction, Label, Module, Source, Statement, code
from .approximations import (
    constants_of,
    is_approximate,
    settle_operands,
    take_constant_arguments,
    write_out_products,
)
from .cubins import lined_code, machine_code
from .opcodes import APPROXIMATE, FUSED, PRODUCT, SUM, UNKNOWN, operations_by_line

_FLOATS = ("f16", "f16x2", "bf16", "bf16x2", "f32", "f64")
_PAIR = "f32x2"  # It has no `neg`, so its fusions are never written out.
_MOST_NOTES = 10  # The store keeps each.

Fates = Mapping[int, Counter[str]]  # The kinds of machine instruction that each line became.


class Product(NamedTuple):
    """An operand of a sum that comes from a `mul`."""

    operand: int
    at: int  # The index of the `mul`.
    is_negated: bool


def pin_roundings(module: Module, architecture: int) -> list[str]:
    """Returns a note for each line whose native rounding could not be shown."""
    functions = module.functions.values()
    if not any(_is_loose_sum(one) or is_approximate(one) for f in functions for one in f.instructions()):
        for function in functions:
            function.body = [_pinned(one) if _is_loose(one) else one for one in function.body]
        return []
    originals = _number_instructions(module)
    native = _fates(module, architecture)
    plain = deepcopy(module)
    for function in functions:
        take_constant_arguments(module, function, lambda one: is_approximate(one) and not native[_line(one)])
        write_out_products(function, _is_loose_sum)
    # Each instruction of a division that was written out needs a line of its own too.
    origins = {line: _line(one) for line, one in _number_instructions(module).items()}
    spelled = _fates(module, architecture)
    unsure, foldable = set[int](), set[int]()
    for function in functions:
        constants, computed = constants_of(function), _computed_registers(function, spelled)
        unsure |= _pin_function(function, constants, spelled, plain, architecture)
        foldable.update(map(_line, settle_operands(function, constants, computed)))
    pinned = _fates(module, architecture)
    _restore_sources(module, {line: originals[origin].source for line, origin in origins.items()})

    spelled, pinned = _regrouped(spelled, origins), _regrouped(pinned, origins)
    at_risk = {line for line, one in originals.items() if _is_loose(one) or is_approximate(one)}
    doubtful = {origins[line] for line in unsure}
    doubtful |= {line for line in at_risk if native[line][UNKNOWN]}
    if native[0][FUSED] or native[0][UNKNOWN]:  # The table does not tell where some of the code came from.
        doubtful.add(min(at_risk))
    doubtful |= _differing(native, spelled, PRODUCT, at_risk) | _differing(native, pinned, FUSED, at_risk)
    doubtful |= _differing(native, pinned, APPROXIMATE, (origins[line] for line in foldable))
    return _notes([(originals[line], native[line]) for line in sorted(doubtful)], architecture)


def _pin_function(
    function: Function, constants: Collection[str], native: Fates, plain: Module, architecture: int
) -> set[int]:
    """Returns the lines of the sums for which it took the likeliest rounding, since none could be shown."""
    fused, candidates = _choose_fusions(function, constants, native)

    def shown(index: int) -> Product | None:
        return _fusion_with_the_same_code(plain, function, index, candidates[index], architecture)

    with ThreadPoolExecutor(os.cpu_count()) as pool:  # Each runs the assembler.
        found = dict(zip(candidates, pool.map(shown, candidates), strict=True))
    fused |= {index: product for index, product in found.items() if product}
    unsure = {_line(function.body[index]) for index, product in found.items() if not product}
    function.body = [_pinned(one) if _is_loose(one) else one for one in _with_fusions(function, fused)]
    return unsure


def _notes(doubtful: Iterable[tuple[Instruction, Counter[str]]], architecture: int) -> list[str]:
    def note(one: Instruction, fate: Counter[str]) -> str:
        what = "sum" if _is_loose_sum(one) else "operation"
        why = f", whose machine code for sm_{architecture} is not known to Slicewise" if fate[UNKNOWN] else ""
        return f"{one.where}: this {what} may round otherwise than in the native kernel{why}."

    notes = list(dict.fromkeys(note(one, fate) for one, fate in doubtful))
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES - 1 :] = [f"{len(notes) - _MOST_NOTES + 1:,} more operations may round otherwise."]
    return notes


def _number_instructions(module: Module) -> dict[int, Instruction]:
    """Gives each a line of its own as its source. Returns them as they were."""
    originals: dict[int, Instruction] = {}
    for function in module.functions.values():
        for index, one in enumerate(function.body):
            if isinstance(one, Instruction):
                line = len(originals) + 1
                originals[line] = one
                function.body[index] = replace(one, source=Source("", line))
    return originals


def _restore_sources(module: Module, sources: Mapping[int, Source | None]) -> None:
    for function in module.functions.values():
        function.body = [
            replace(one, source=sources.get(_line(one))) if isinstance(one, Instruction) else one
            for one in function.body
        ]


def _line(one: Statement) -> int:
    return one.source.line if isinstance(one, Instruction) and one.source else 0


def _fates(module: Module, architecture: int) -> Fates:
    cubin = assemble_with_lines(to_text(module, has_lines=True), architecture, *module.assembler_options)
    return operations_by_line(lined_code(cubin), architecture)


def _choose_fusions(
    function: Function, constants: Collection[str], native: Fates
) -> tuple[dict[int, Product], dict[int, list[Product]]]:
    """The likeliest product for each fused sum, by its index. Then the sums in doubt, with their candidates."""
    body, definitions = function.body, _definitions(function)
    fused, unsure = dict[int, Product](), dict[int, list[Product]]()
    for index, one in enumerate(body):
        if not (_is_loose_sum(one) and (fate := native[_line(one)])[FUSED]):
            continue
        # The assembler rounds a product of constants before it fuses anything.
        products = _products(function, definitions, index, constants)
        # A product that has vanished was fused wherever it is used.
        vanished = [product for product in products if not native[_line(body[product.at])][PRODUCT]]
        if products:
            fused[index] = (vanished or products)[0]
        # It is fused in only some of its copies, or with what cannot be seen here.
        if fate[SUM] or not products:
            unsure[index] = []
        elif len({one.at for one in products}) > 1 and len(vanished) != 1:
            unsure[index] = products
    return fused, unsure


def _fusion_with_the_same_code(
    plain: Module, function: Function, index: int, candidates: Iterable[Product], architecture: int
) -> Product | None:
    """The one that gives the very machine code of the native build, if it alone is written out."""
    for product in candidates:
        trial = replace(function, registers=dict(function.registers))
        trial.body = _with_fusions(trial, {index: product})
        changed = replace(plain, functions=plain.functions | {function.name: trial})
        native, found = (
            machine_code(assemble(to_text(one), architecture, *one.assembler_options))
            for one in (plain, changed)
        )
        if found == native:
            return product
    return None


def _computed_registers(function: Function, fates: Fates) -> set[str]:
    """Those whose every value the GPU computes, so that the assembler has not taken one for a constant."""
    definitions = _definitions(function).items()
    return {name for name, places in definitions if all(fates[_line(function.body[at])] for at in places)}


def _regrouped(fates: Fates, origins: Mapping[int, int]) -> Fates:
    found = defaultdict[int, Counter[str]](Counter)
    for line, fate in fates.items():
        found[origins.get(line, 0)].update(fate)
    return found


def _differing(native: Fates, other: Fates, kind: str, lines: Iterable[int]) -> set[int]:
    """Those that have an operation of this kind in only one build."""
    if sum(fate[kind] for fate in native.values()) == sum(fate[kind] for fate in other.values()):
        return set()  # Of two equal operations, either may be the one that is kept.
    return {line for line in lines if bool(native[line][kind]) != bool(other[line][kind])}


def _is_loose(one: Statement) -> bool:
    if not isinstance(one, Instruction) or one.operation not in ("add", "sub", "mul"):
        return False
    return one.modifiers[-1] in (*_FLOATS, _PAIR) and not {"rn", "rz", "rm", "rp"} & set(one.modifiers)


def _is_loose_sum(one: Statement) -> bool:
    return isinstance(one, Instruction) and one.operation != "mul" and _is_loose(one)


def _pinned(one: Statement) -> Statement:
    assert isinstance(one, Instruction)
    return replace(one, opcode=".".join([one.operation, "rn", *one.modifiers]))


def _definitions(function: Function) -> dict[str, list[int]]:
    found = defaultdict(list)
    for index, one in enumerate(function.body):
        for name in written(one) if isinstance(one, Instruction) else ():
            found[name].append(index)
    return found


def _definition_before(function: Function, places: list[int], use: int) -> int | None:
    """Of those of a register, the one whose value this use gets, if that is certain."""
    if len(places) == 1:
        return places[0]
    last = max((at for at in places if at < use), default=None)
    is_straight = last is not None and not any(isinstance(one, Label) for one in function.body[last:use])
    return last if is_straight else None


def _products(
    function: Function, definitions: dict[str, list[int]], index: int, constants: Collection[str]
) -> list[Product]:
    total, found = function.body[index], []
    assert isinstance(total, Instruction)
    for operand in (1, 2) if total.modifiers[-1] in _FLOATS else ():
        name, is_negated, at, seen = total.operands[operand], False, index, set()
        while True:
            at = _definition_before(function, definitions.get(name, []), at)
            if at is None or at in seen:
                break
            seen.add(at)
            one = function.body[at]
            assert isinstance(one, Instruction)
            if one.guard or one.operands[0] != name or name in constants:
                break
            if one.operation == "mul" and _is_loose(one) and one.modifiers[-1] == total.modifiers[-1]:
                found.append(Product(operand, at, is_negated))
            if not (one.operation == "mov" or (one.operation == "neg" and one.modifiers[-1] in _FLOATS)):
                break
            name, is_negated = one.operands[1], is_negated != (one.operation == "neg")
    return found


def _with_fusions(function: Function, fused: Mapping[int, Product]) -> list[Statement]:
    """The factors are copied where the product is taken, since their registers may change before the sum."""
    replacements = {index: [one] for index, one in enumerate(function.body)}
    for index, product in fused.items():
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
