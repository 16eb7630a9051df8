"""A function's flow graph: its basic blocks, their dominators and their loops."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..graphs import dominators, reachable
from .instructions import targets
from .syntax import Function, Instruction, Label, Statement, refuse

_ENDING = ("bra", "brx", "ret", "exit")


@dataclass(frozen=True)
class Loop:
    head: str
    latches: list[str]  # The blocks that jump back to the head.
    blocks: set[str]  # Only the head and the latches, if there are other ways into the loop.
    is_natural: bool  # Whether the head is the only way in.


class Graph:
    """Blocks by label, in the order of the text. Each ends in explicit jumps, so none falls through to the next."""

    def __init__(self, function: Function) -> None:
        self.function, self.blocks = function, dict[str, list[Instruction]]()
        self.entry = function.fresh("entry")
        self.add([Label(self.entry), *function.body, Instruction("ret")])
        for instruction in (one for block in self.blocks.values() for one in block):
            if missing := set(targets(instruction)) - self.blocks.keys():
                refuse(instruction, f"it jumps to {min(missing)}, which is no label.")
        reached = self.reachable([self.entry])
        self.blocks = {label: block for label, block in self.blocks.items() if label in reached}

    def add(self, statements: list[Statement], after: str = "") -> None:
        """Add or replace blocks. The statements begin with a label, and do not fall off their end."""
        new: dict[str, list[Instruction]] = {}
        block: list[Instruction] = [Instruction("ret")]
        for statement in statements:
            has_ended = bool(block) and block[-1].operation in _ENDING
            is_second_jump = has_ended and block[-1].guard and _is_jump(statement)
            if isinstance(statement, Label) or (has_ended and not is_second_jump):
                label = statement.name if isinstance(statement, Label) else self.function.fresh("block")
                if not has_ended or block[-1].guard:
                    block.append(Instruction("bra", (label,)))
                block = new[label] = []
            if isinstance(statement, Instruction):
                block.append(statement)
        added, blocks = [label for label in new if label not in self.blocks], self.blocks | new
        if after and added:
            order = list(self.blocks)
            index = order.index(after) + 1
            order[index:index] = added
            blocks = {label: blocks[label] for label in order}
        self.blocks = blocks

    def statements(self) -> list[Statement]:
        found: list[Statement] = []
        for label, block in self.blocks.items():
            if found and found[-1] == Instruction("bra", (label,)):
                found.pop()
            found += [Label(label), *block]
        return found

    def successors(self, label: str) -> list[str]:
        return list(dict.fromkeys(target for one in self.blocks[label][-2:] for target in targets(one)))

    def predecessors(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for label in self.blocks:
            for successor in self.successors(label):
                found[successor].append(label)
        return found

    def jumping_to(self, target: str) -> list[str]:
        """The predecessors of one block, which are found much sooner than those of all."""
        return [
            label
            for label, block in self.blocks.items()
            if (target in block[-1].operands or target in block[-2:][0].operands)
            and target in self.successors(label)
        ]

    def redirect(self, labels: Iterable[str], old: str, new: str) -> None:
        """Make the jumps from these blocks to `old` go to `new`."""
        for block in map(self.blocks.__getitem__, labels):
            block[-2:] = [
                replace(one, operands=tuple(new if part == old else part for part in one.operands))
                for one in block[-2:]
            ]

    def add_preheader(self, loop: Loop, label: str, statements: list[Statement]) -> None:
        """Make every way into a natural loop run these statements first."""
        labels = list(self.blocks)
        self.redirect([one for one in self.jumping_to(loop.head) if one not in loop.blocks], loop.head, label)
        entering = [Label(label), *statements, Instruction("bra", (loop.head,))]
        self.add(entering, after=labels[labels.index(loop.head) - 1])

    def reachable(self, starts: Iterable[str], avoiding: Iterable[str] = ()) -> set[str]:
        avoided = set(avoiding)
        starts = (label for label in starts if label not in avoided)
        return set(reachable(starts, lambda label: set(self.successors(label)) - avoided))

    def reaching(self, *labels: str) -> set[str]:
        """The blocks from which there is a way to one of these, with themselves."""
        return set(reachable(labels, self.predecessors().__getitem__))

    def loops(self) -> list[Loop]:
        """Every cycle of the graph passes from a latch to a head of one of these."""
        latches, predecessors, found = defaultdict(list), self.predecessors(), []
        path, seen = {self.entry: iter(self.successors(self.entry))}, {self.entry}
        while path:
            label = next(reversed(path))
            successor = next(path[label], None)
            if successor is None:
                del path[label]
            elif successor in path:
                latches[successor].append(label)
            elif successor not in seen:
                seen.add(successor)
                path[successor] = iter(self.successors(successor))
        for head, ends in latches.items():
            blocks = _leading_to(ends, head, predecessors)
            is_natural = self.entry not in blocks
            found.append(Loop(head, ends, blocks if is_natural else {head, *ends}, is_natural))
        return found

    def in_order(self) -> list[str]:
        """Each block after all that lead to it, but for the jumps back of loops."""
        found, path, seen = [], {self.entry: iter(self.successors(self.entry))}, {self.entry}
        while path:
            successor = next(path[next(reversed(path))], None)
            if successor is None:
                found.append(path.popitem()[0])
            elif successor not in seen:
                seen.add(successor)
                path[successor] = iter(self.successors(successor))
        return found[::-1]

    def dominators(self) -> dict[str, tuple[str, ...]]:
        """For each block, those that every way to it passes, from the entry on and without itself."""
        return dominators(self.entry, self.successors)

    def always_passes(self, loop: Loop, labels: Iterable[str]) -> bool:
        """Whether each turn of a natural loop runs one of these blocks."""
        outside = self.blocks.keys() - loop.blocks
        return loop.is_natural and not self.reachable([loop.head], {*labels, *outside}) & set(loop.latches)


def _leading_to(latches: list[str], head: str, predecessors: dict[str, list[str]]) -> set[str]:
    return {head, *reachable(latches, lambda label: () if label == head else predecessors[label])}


def _is_jump(statement: Statement) -> bool:
    return isinstance(statement, Instruction) and statement.operation == "bra" and not statement.guard
