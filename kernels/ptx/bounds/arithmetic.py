"""What integer instructions do to sums of unknowns.

A sum stands for a register's bits if the two are equal modulo its size. So adding and multiplying by a constant are
exact, and wrapping matters only where an instruction reads the bits as a signed or an unsigned number.
"""

import operator
from collections.abc import Sequence

from .linear import Facts, Linear, Unknowns

_BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_NAMES = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
NEGATED = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}

Quotients = dict[tuple[Linear, int], Linear]


def limits(kind: str) -> tuple[int, int]:
    """The least and the greatest number of a type such as "s32"."""
    size = 2 ** int(kind[1:])
    low = -size // 2 if kind[0] == "s" else 0
    return low, low + size - 1


def test_of(opcode: str, expected: bool) -> str:
    """Which comparison holds if this `setp` gives what is expected."""
    test = opcode.split(".")[1]
    test = _NAMES.get(test, test)
    return test if expected else NEGATED[test]


class Arithmetic:
    """In one block, where `facts` hold. Equal quotients share an unknown, which ties `n & 3` to `n & ~3`."""

    def __init__(self, unknowns: Unknowns, quotients: Quotients, facts: Facts, block: int) -> None:
        self._unknowns, self._quotients, self._facts, self._block = unknowns, quotients, facts, block

    def bounds(self, value: Linear) -> tuple[int, int]:
        return self._unknowns.bounds(value, self._facts)

    def between(self, low: int, high: int) -> Linear:
        return Linear(low) if low == high else self._unknowns.new(low, high, self._block)

    def read(self, value: Linear, kind: str) -> Linear:
        """The number that its bits are in this type."""
        low, high = limits(kind)
        size = high - low + 1
        value = Linear(value.constant, tuple(term for term in value.terms if term[1] % size))
        return value.plus(self._quotient(value.plus(-low), size), -size)

    def result(self, opcode: str, operands: Sequence[Linear]) -> Linear:
        operation, *modifiers = opcode.split(".")
        kind, first, second = modifiers[-1], operands[0], operands[-1]
        match operation:
            case "mov" | "cvta":
                return first
            case "add" | "sub":
                return first.plus(second, 1 if operation == "add" else -1)
            case "neg" | "not":
                return Linear(0 if operation == "neg" else -1).plus(first, -1)
            case "cvt":
                return self.read(self.read(first, kind), modifiers[0])
            case "mul" | "mad":
                product = self._product(modifiers[0], kind, first, operands[1])
                return product.plus(second) if operation == "mad" else product
            case "shl" | "shr":
                return self._shifted(operation, kind, first, self.read(second, "u32"))
            case "div" | "rem":
                return self._divided(operation, kind, self.read(first, kind), self.read(second, kind))
            case "min" | "max":
                sign = 1 if operation == "min" else -1
                return self._least(*(self.read(one, kind).times(sign) for one in operands)).times(sign)
            case _:
                return self._bitwise(operation, kind, first, second)

    def comparison(self, test: str, kind: str, left: Linear, right: Linear) -> list[Linear]:
        """Sums that are at most 0 if it holds."""
        difference = self.read(left, kind).plus(self.read(right, kind), -1)
        below, above = difference.plus(1), Linear(1).plus(difference, -1)
        if test == "ne":
            low, high = self.bounds(difference)
            return [above] if low >= 0 else [below] if high <= 0 else []
        at_most, at_least = difference, difference.times(-1)
        return {"lt": [below], "gt": [above], "le": [at_most], "ge": [at_least], "eq": [at_most, at_least]}[
            test
        ]

    def either(self, choices: Sequence[tuple[Linear, Facts]], are_computed: bool = False) -> Linear:
        """One of these, each with what holds if it is chosen.

        The terms that all have are kept. If all `are_computed` whichever is chosen, those of any one may be.
        """

        def rest(base: Linear) -> tuple[int, int]:
            lows, highs = zip(
                *(self._unknowns.bounds(one.plus(base, -1), facts) for one, facts in choices), strict=True
            )
            return min(lows), max(highs)

        choices = [(self._unknowns.settled(one, facts), facts) for one, facts in choices]
        shared = set(choices[0][0].terms).intersection(*(one.terms for one, _ in choices))
        bases = [Linear(0, tuple(sorted(shared))), *(one for one, _ in choices if are_computed)]
        rests = {base: rest(base) for base in dict.fromkeys(bases)}
        base = min(rests, key=lambda one: rests[one][1] - rests[one][0])
        return base.plus(self.between(*rests[base]))

    def _quotient(self, value: Linear, divisor: int) -> Linear:
        """Rounded down. The divisor is positive."""
        if not value.step % divisor:
            return Linear(
                value.constant // divisor, tuple((name, own // divisor) for name, own in value.terms)
            )
        low, high = self.bounds(value)
        if low // divisor == high // divisor:
            return Linear(low // divisor)
        if (value, divisor) not in self._quotients:
            low, high = self._unknowns.bounds(value, {})
            quotient = self._quotients[value, divisor] = self.between(low // divisor, high // divisor)
            rest = value.plus(quotient, -divisor)
            self._unknowns.define(rest.times(-1), rest.plus(1 - divisor))
        return self._quotients[value, divisor]

    def _product(self, half: str, kind: str, left: Linear, right: Linear) -> Linear:
        left, right = sorted((left, right), key=lambda one: bool(one.terms))
        if half == "lo" and not left.terms:
            return right.times(self.read(left, f"s{kind[1:]}").constant)
        left, right = self.read(left, kind), self.read(right, kind)
        if left.terms:
            corners = [one * other for one in self.bounds(left) for other in self.bounds(right)]
            product = self.between(min(corners), max(corners))
        else:
            product = right.times(left.constant)
        return self._quotient(product, 2 ** int(kind[1:])) if half == "hi" else product

    def _shifted(self, operation: str, kind: str, value: Linear, places: Linear) -> Linear:
        fewest, most = (2 ** min(max(one, 0), int(kind[1:])) for one in self.bounds(places))
        if operation == "shl":
            return self._product("lo", f"s{kind[1:]}", value, self.between(fewest, most))
        value = self.read(value, kind)
        if fewest == most:
            return self._quotient(value, most)
        corners = [one // divisor for one in self.bounds(value) for divisor in (fewest, most)]
        return self.between(min(corners), max(corners))

    def _divided(self, operation: str, kind: str, value: Linear, divisor: Linear) -> Linear:
        (low, high), (least, most) = self.bounds(value), self.bounds(divisor)
        if least <= 0:
            return self.between(*limits(kind))
        if low >= 0 and least == most:
            quotient = self._quotient(value, most)
            return quotient if operation == "div" else value.plus(quotient, -most)
        if operation == "rem":
            return self.between(1 - most if low < 0 else 0, most - 1)
        return self.between(min(low // least, 0), max(high // least, 0))

    def _least(self, first: Linear, second: Linear) -> Linear:
        low, high = self.bounds(first.plus(second, -1))
        if high <= 0 or low >= 0:
            return first if high <= 0 else second
        least = self.between(*map(min, self.bounds(first), self.bounds(second)))
        if least.terms:
            self._unknowns.define(least.plus(first, -1), least.plus(second, -1))
        return least

    def _bitwise(self, operation: str, kind: str, first: Linear, second: Linear) -> Linear:
        mask, value = sorted((first, second), key=lambda one: bool(one.terms))
        if not value.terms:
            return Linear(_BITWISE[operation](mask.constant, value.constant))
        mask, size = self.read(mask, kind), 2 ** int(kind[1:])
        lowest = mask.constant & -mask.constant
        end = mask.constant + lowest
        if operation == "and" and not mask.terms and lowest and end.bit_count() == 1:  # One run of ones.
            kept = self._quotient(value, lowest).times(lowest)
            return kept if end == size else kept.plus(self._quotient(value, end), -end)
        highs = [self.bounds(one)[1] for one in (mask, self.read(value, kind))]
        return self.between(0, min(highs) if operation == "and" else 2 ** max(highs).bit_length() - 1)
