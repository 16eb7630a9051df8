"""Finds arithmetic of which only the low bits are used, as in `(a * k + c) & mask`. That is right though it wraps."""

import operator
from collections import defaultdict

from numba import types

from ....graphs import reachable
from ....language.arithmetic import leading_zeros, mul_high, popcount, trailing_zeros
from ....language.randomness import random_stream
from .analysis import WHOLE, Call, is_operation
from .arithmetic.intervals import INT64
from .ir_internals import Step
from .promotion import bare, is_integer
from .values import Number, of_type

# No bit of their result depends on a higher bit of an operand.
_UPWARD = (operator.add, operator.sub, operator.mul, operator.neg, operator.pos, operator.invert)
_UPWARD += (operator.and_, operator.or_, operator.xor)
_NO_MASKS = {operator.mul, operator.neg, operator.invert}  # What they give may well be negative.
_OF_WORDS = (random_stream, mul_high, popcount, leading_zeros, trailing_zeros)


def note_bits_used(call: Call, of_result: float = WHOLE) -> list[float]:
    """Tells `call`, and the calls within it. Gives how many bits of each argument are used."""
    code, used, bits = call.code, defaultdict[str, float](float), dict[Step, float]()
    while True:
        before = len(bits), dict(used)
        for step in reversed(code.steps):
            is_word = step.target and isinstance(bare(code.types[step.target]), types.Integer)
            wanted = of_result if step.kind == "return" else used[step.target] if is_word else WHOLE
            if bits.get(step) != wanted:
                bits[step] = wanted
                for name, count in zip(step.operands, _of_operands(call, step, wanted), strict=False):
                    used[name] = max(used[name], count if count <= 64 else WHOLE)
        if before == (len(bits), used):
            break
    call.check_unless_only(bits)
    arguments = {step.detail: count for step, count in bits.items() if step.kind == "arg"}
    return [arguments.get(number, WHOLE) for number in range(len(code.argument_types))]


def _of_operands(call: Call, step: Step, wanted: float) -> list[float]:
    given, whole = [call.code.types[name] for name in step.operands], [WHOLE] * len(step.operands)
    function = step.detail if step.kind == "call" else None
    if step in call.calls:
        passed = [*note_bits_used(call.calls[step], wanted), *whole]
        return whole if step.is_spread else [passed[number] for number in step.parameters]
    if step.kind in ("copy", "return") or (function is int and is_integer(given[0])):
        return [wanted, *whole]
    if isinstance(function, types.Integer):
        return [min(wanted, function.bitwidth)] * len(given)
    if function in _OF_WORDS:
        return [64] * len(given)
    if not is_operation(call.code, step):
        return whole
    known = call.facts[step].operands if step in call.facts else [of_type(None, one) for one in given]
    if function is operator.and_ and wanted == WHOLE and max(one.range.low for one in known) < 0:
        # A mask that was read from memory, as after a `yield`, shows its sign only when it is used.
        left, right = (_operators(call, name) for name in step.operands)
        for place, (product, mask) in enumerate([(right, left), (left, right)]):
            if operator.mul in product and not mask & _NO_MASKS and known[place].range.high > 0:
                call.masks[step] = place
                return [WHOLE, 63] if place == 0 else [63, WHOLE]
    return _of_operation(function, known[0], known[-1], wanted) or whole


def _operators(call: Call, name: str) -> set[object]:
    """Those that may give any int64, in the arithmetic that gives a variable its value, or in a helper that does."""

    def sources(one: str) -> list[str]:
        steps = call.code.definitions.get(one, ())
        passing = [
            step for step in steps if step.kind == "copy" or (step.kind == "call" and step.detail in _UPWARD)
        ]
        return [operand for step in passing for operand in step.operands]

    steps = [step for one in reachable([name], sources) for step in call.code.definitions.get(one, ())]
    facts = [(step, call.facts[step]) for step in steps if step in call.facts]
    facts += [pair for step in steps if step in call.calls for pair in call.calls[step].facts.items()]
    return {step.detail for step, fact in facts if step.kind == "call" and fact.result == Number(INT64, True)}


def _of_operation(function: object, a: Number, b: Number, wanted: float) -> list[float] | None:
    if function is operator.and_ and max(a.range.low, b.range.low) >= 0:
        # The mask is the smaller of those that cannot be negative. Its own high bits must be right.
        mask = min((one for one in (b, a) if one.range.low >= 0), key=lambda one: one.range.high)
        kept = min(wanted, mask.range.high.bit_length())
        return [kept, wanted] if mask is b else [wanted, kept]
    if function in _UPWARD:
        return [wanted, wanted]
    if function in (operator.lshift, operator.pow):
        return [wanted, WHOLE]
    if function is operator.rshift:
        return [wanted + max(0, b.range.high), WHOLE]
    if (divisor := b.range.constant) and divisor > 0 and divisor.bit_count() == 1:
        if function is operator.mod:
            return [divisor.bit_length() - 1, WHOLE]
        if function is operator.floordiv:
            return [wanted + divisor.bit_length() - 1, WHOLE]
    return None
