"""How the flags of variables that may have no value outlive a yield.

They are stored above the yield's number, in the same word. So they add nothing to the state, and a store that was
written without them resumes.
"""

import ast
from collections.abc import Mapping

from ....faults import Caution, CodeFault, FaultKind
from ....python.transforms.syntax import Block, assign, blocks, copied, load, placed_at
from ....python.transforms.unassigned import check_reads
from .liveness import Liveness
from .lowered import Entered, LoweredGenerator

NUMBER_BITS, FLAG_BITS = 8, 23  # Of an int32.


class Flags:
    """The variables that say whether others are unassigned, and how they outlive a yield."""

    def __init__(self, flags: Mapping[str, str], liveness: Liveness) -> None:
        self._flags, self._points = flags, liveness.points
        self.in_doubt = {
            n: sorted(at.kept & liveness.unset[n] & set(flags)) for n, at in self._points.items()
        }
        self.are_stored = any(self.in_doubt.values())

    def packed(self, number: int) -> ast.expr:
        word: ast.expr = ast.Constant(number)
        for name, bit in self._bits(number).items():
            word = ast.BinOp(
                word, ast.Add(), ast.BinOp(load(self._flags[name]), ast.Mult(), ast.Constant(bit))
            )
        return word

    def restored(self, number: int, word: ast.expr) -> Block:
        point, bits = self._points[number], self._bits(number)

        def value(name: str) -> ast.expr | bool:
            if name not in bits:
                return name not in point.kept
            bit = ast.BinOp(copied(word), ast.BitAnd(), ast.Constant(bits[name]))
            return ast.Compare(bit, [ast.NotEq()], [ast.Constant(0)])

        return [assign(flag, value(name)) for name, flag in self._flags.items() if name in point.live]

    def faults(self, generator: LoweredGenerator) -> tuple[CodeFault, ...]:
        """Of the variables for whose flags there is no room."""
        file = generator.function.__code__.co_filename
        cause = "`{}` may have no value at this yield, and would then be read as 0. Assign it at the top."
        return tuple(
            Caution(file, generator.lines[number - 1], cause.format(name), FaultKind.UNDEFINED_VALUE).fault()
            for number, doubtful in self.in_doubt.items()
            for name in doubtful[FLAG_BITS:]
        )

    def _bits(self, number: int) -> dict[str, int]:
        stored = self.in_doubt.get(number, [])[:FLAG_BITS]
        return {name: 2 ** (NUMBER_BITS + index) for index, name in enumerate(stored)}


def add_flags(generator: LoweredGenerator, liveness: Liveness) -> Flags:
    flags = check_reads(generator, generator.body, liveness.unassigned)
    for block in blocks(generator.body):
        for entered in [one for one in block if isinstance(one, Entered)]:
            unset = [assign(flags[name], True) for name in sorted(entered.unassigned & set(flags))]
            block[block.index(entered) : block.index(entered)] = placed_at(entered, unset)
    return Flags(flags, liveness)
