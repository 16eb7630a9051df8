"""A kernel's loops and the integer code that steers them, in static single assignment form."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from ...graphs import reachable
from ..flow import Graph, Loop
from ..instructions import written
from ..syntax import BYTES, Instruction, integer

# The operations that `arithmetic.py` follows. Any other gives a value of which nothing is known.
_FOLLOWED = re.compile(
    r"(mov|add|sub|neg|not|and|or|xor|shl|shr|div|rem|min|max|selp|mul\.(lo|hi|wide)|mad\.(lo|wide)"
    r"|setp\.(eq|ne|lt|le|gt|ge|lo|ls|hi|hs)|cvt\.[su]\d+|cvta(\.to)?\.global)\.([bsu]\d+|pred)"
)
_COUNTS = ("popc", "clz", "bfind")  # Of bits.
_SPECIAL = re.compile(r"%(n?tid|n?ctaid)\.[xyz]|%laneid")


class Word(NamedTuple):
    """An integer among a launch's arguments."""

    argument: int
    offset: int
    size: int


class Value(NamedTuple):
    """Besides PTX's opcodes, there are "constant", "word", "special", "join.s32" and the like, and "unknown"."""

    opcode: str
    block: int
    operands: tuple[int, ...] = ()  # The numbers of other values.
    # Respectively: the number, the `Word`, the register's name, each operand's path, and the type or range.
    detail: object = None


class Path(NamedTuple):
    """What holds at a block or on an edge: all that does on the path `before`, and that a predicate is `expected`."""

    before: int | None
    predicate: int | None = None
    expected: bool = True


class LoopOutline(NamedTuple):
    head: int
    parent: int | None  # The index of the loop around it.
    blocks: frozenset[int]
    own_cost: float  # Of one turn, without the loops within it.
    ways_on: tuple[int, ...]  # The paths that each turn takes unless it leaves the loop.
    # Each value that is carried from turn to turn, with the operands that begin it and those that carry it on.
    carried: dict[int, tuple[tuple[int, ...], tuple[int, ...]]]


@dataclass(frozen=True)
class Outline:
    """Blocks are numbered so that each comes after those that lead to it. A block's path has the same number."""

    values: list[Value]
    paths: list[Path]
    loops: list[LoopOutline]
    own_cost: float  # Of the code outside any loop.

    @property
    def words(self) -> list[Word]:
        """All of the arguments that a loop's length may depend on."""
        return sorted({one.detail for one in self.values if isinstance(one.detail, Word)})


def outline_of(graph: Graph, cost: Callable[[Instruction], float]) -> tuple[Outline, list[Loop]]:
    """With the graph's loops, in the outline's order."""
    return _Outliner(graph).outline(cost)


class _Outliner:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._predecessors = graph, graph.predecessors()
        self._numbers = {label: number for number, label in enumerate(graph.in_order())}
        self._dominators = graph.dominators()
        self._values, self._paths = list[Value](), [Path(None)] * len(self._numbers)
        self._known, self._waiting = dict[object, int](), list[tuple[int, Callable[[], Value]]]()
        self._definitions = defaultdict[str, dict[str, list[int]]](dict)
        for label, block in graph.blocks.items():
            for index, one in enumerate(block):
                for name in written(one):
                    self._definitions[name].setdefault(label, []).append(index)
        self._frontiers = defaultdict[str, set[str]](set)
        for label, earlier in self._predecessors.items():
            shared = len(self._dominators[label])
            for runner in (one for before in earlier for one in (*self._dominators[before], before)[shared:]):
                self._frontiers[runner].add(label)
        self._joins, self._block_path = cache(self._joins), cache(self._block_path)

    def outline(self, cost: Callable[[Instruction], float]) -> tuple[Outline, list[Loop]]:
        numbers, loops = self._numbers, sorted(self._graph.loops(), key=lambda one: self._numbers[one.head])
        innermost, parents, ways = dict[str, int](), list[int | None](), []
        for index, loop in enumerate(loops):
            parents.append(innermost.get(loop.head))
            innermost |= dict.fromkeys(loop.blocks if loop.is_natural else (), index)
            ways.append(self._ways_on(loop))
        while self._waiting:
            number, make = self._waiting.pop()
            self._values[number] = make()
        costs = defaultdict[int | None, float](float)
        for label, block in self._graph.blocks.items():
            costs[innermost.get(label)] += sum(map(cost, block))
        outlines = [
            LoopOutline(
                numbers[loop.head],
                parents[index],
                frozenset(map(numbers.__getitem__, loop.blocks)),
                costs[index] or 1,
                ways[index],
                self._carried(loop),
            )
            for index, loop in enumerate(loops)
        ]
        return Outline(self._values, self._paths, outlines, costs[None]), loops

    def _ways_on(self, loop: Loop) -> tuple[int, ...]:
        if not loop.is_natural:
            return ()
        self._path(loop.head)
        passed = loop.blocks.intersection(*((*self._dominators[one], one) for one in loop.latches))
        found = []
        for label in sorted(passed, key=self._numbers.__getitem__):
            successors = self._graph.successors(label)
            staying = [one for one in successors if one in loop.blocks]
            if len(successors) == 2 and len(staying) == 1:
                found.append(self._edge(label, staying[0]))
        return tuple(found)

    def _carried(self, loop: Loop) -> dict[int, tuple[tuple[int, ...], tuple[int, ...]]]:
        is_latch = [one in loop.latches for one in self._predecessors[loop.head]]
        return {
            number: (
                tuple(operand for operand, flag in zip(one.operands, is_latch, strict=True) if not flag),
                tuple(operand for operand, flag in zip(one.operands, is_latch, strict=True) if flag),
            )
            for number, one in enumerate(self._values)
            if one.opcode.startswith("join") and one.block == self._numbers[loop.head]
        }

    def _path(self, label: str) -> int:
        """It is filled in, with those that lead to it."""
        for one in (*self._dominators[label], label)[1:]:
            self._block_path(one)
        return self._numbers[label]

    def _block_path(self, label: str) -> None:
        dominator = self._dominators[label][-1]
        entries = [one for one in self._predecessors[label] if label not in (*self._dominators[one], one)]
        is_only_way = entries == [dominator]
        path = self._branch(dominator, label) if is_only_way else Path(self._numbers[dominator])
        self._paths[self._numbers[label]] = path

    def _edge(self, source: str, target: str) -> int:
        self._path(source)
        self._paths.append(self._branch(source, target))
        return len(self._paths) - 1

    def _branch(self, source: str, target: str) -> Path:
        block, before = self._graph.blocks[source], self._numbers[source]
        jump = block[-2:][0]
        if jump.operation != "bra" or not jump.guard or len(self._graph.successors(source)) != 2:
            return Path(before)
        predicate = self._operand(jump.guard.lstrip("!"), source, len(block))
        return Path(before, predicate, (jump.operands[0] == target) != jump.guard.startswith("!"))

    def _value(self, key: object, make: Callable[[], Value]) -> int:
        """It is made later, since a chain of values may be too long for recursion."""
        if key not in self._known:
            self._known[key] = len(self._values)
            self._waiting.append((len(self._values), make))
            self._values.append(Value("unknown", 0))
        return self._known[key]

    def _joins(self, name: str) -> set[str]:
        """The blocks at which its definitions meet."""
        first = (one for label in self._definitions[name] for one in self._frontiers[label])
        return set(reachable(first, self._frontiers.__getitem__))

    def _operand(self, text: str, label: str, index: int) -> int:
        """The value that it has before the instruction at this index."""
        if (constant := 32 if text == "WARP_SZ" else integer(text)) is not None:
            return self._value(constant, lambda: Value("constant", 0, detail=constant))
        if _SPECIAL.fullmatch(text):
            return self._value(text, lambda: Value("special", 0, detail=text))
        if text in self._graph.function.registers:
            for block in (label, *reversed(self._dominators[label])):
                own = [at for at in self._definitions[text].get(block, ()) if block != label or at < index]
                if own:
                    return self._value((text, block, own[-1]), lambda: self._computed(text, block, own[-1]))  # noqa: B023
                if block in self._joins(text):
                    return self._value((text, block), lambda: self._joined(text, block))  # noqa: B023
        return self._value(object(), lambda: Value("unknown", self._numbers[label], detail="b64"))

    def _joined(self, name: str, label: str) -> Value:
        earlier = self._predecessors[label]
        operands = tuple(self._operand(name, one, len(self._graph.blocks[one])) for one in earlier)
        edges, kind = tuple(self._edge(one, label) for one in earlier), self._graph.function.registers[name]
        return Value(f"join.s{8 * BYTES.get(kind, 8)}", self._path(label), operands, edges)

    def _computed(self, name: str, label: str, index: int) -> Value:
        one, block = self._graph.blocks[label][index], self._path(label)
        if one.guard:
            return Value("unknown", block, detail="b64")
        if _FOLLOWED.fullmatch(one.opcode) and one.operands[0] == name:
            return Value(
                one.opcode, block, tuple(self._operand(text, label, index) for text in one.operands[1:])
            )
        kind = one.modifiers[-1] if one.operation == "ld" and one.modifiers[-1][0] in "bsu" else "b64"
        word = self._word(one, name) if kind in BYTES and one.opcode.startswith("ld.param") else None
        if word:
            loaded = self._value(word, lambda: Value("word", 0, detail=word))
            return Value(f"cvt.s64.{kind.replace('b', 'u')}", block, (loaded,))
        if one.operation in _COUNTS:
            return Value(
                "unknown", block, detail=range(-(one.operation == "bfind"), 8 * BYTES[one.modifiers[-1]] + 1)
            )
        return Value("unknown", block, detail=kind if kind in BYTES else "b64")

    def _word(self, load: Instruction, name: str) -> Word | None:
        parameter, _, offset = load.operands[1].strip("[]").partition("+")
        names = [one.name for one in self._graph.function.parameters]
        if parameter not in names or load.modifiers[-1][0] not in "bsu":
            return None
        size, place = BYTES[load.modifiers[-1]], load.operands[0].strip("{}").split(",").index(name)
        return Word(names.index(parameter), (integer(offset) or 0) + size * place, size)
