"""Finds out whether threads are in step: they pass the same barriers and turns of long loops, in the same order.

A block or a warp that is in step pauses as one, by a vote, so none of its collectives has to count who came. Its
threads may still part between those places, and may leave for good.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ....graphs import dominators, reachable
from ...addresses import Dimensions
from ...flow import Graph, Loop
from ...instructions import COMPUTING, assumes_convergence, is_barrier, is_poll, member_mask, read, written
from ...syntax import Instruction, integer

LANES = 32
_PER_THREAD = ("%tid", "%lane", "%warp", "%clock", "%globaltimer", "%smid")
_SINK = ""


class InStep(NamedTuple):
    is_block: bool  # Otherwise each warp is, by itself.
    uniform: frozenset[str]  # The registers that are the same in all of a warp's lanes.


def in_step(graph: Graph, long_loops: list[Loop], block: Dimensions) -> InStep | None:
    barriers, looping = _with_barriers(graph), {label for loop in long_loops for label in loop.blocks}
    if not (looping and _can_be_searched(graph, long_loops)):
        return None
    search = _Search(graph, barriers, {loop.head for loop in long_loops})
    if looping & barriers:
        uniform = search.uniform(_Sameness(_agreeing(graph, long_loops, barriers)))
        if uniform is not None:
            return InStep(True, uniform)
    agreeing = _agreeing(graph, long_loops, barriers | search.collectives)
    if (uniform := search.uniform(_WarpSameness(graph, block, agreeing))) is None:
        return None
    # Lanes that end a loop one by one would only be held up by votes.
    conditions = {name for loop in long_loops for name in _exit_conditions(graph, loop)}
    return InStep(False, uniform) if looping & search.collectives or conditions <= uniform else None


def meets_at_the_same_barriers(graph: Graph, long_loops: list[Loop]) -> bool:
    """Whether the threads that meet at a barrier have all come by one instruction, however they loop in between.

    It is not looked into for code that assumes convergence, whose lanes are kept together from each counted barrier.
    """
    barriers = _with_barriers(graph)
    if is_fragile(graph) or not (barriers and long_loops and _can_be_searched(graph, long_loops)):
        return False
    sameness = _Sameness(_agreeing(graph, long_loops, barriers))
    return _Search(graph, barriers, set()).uniform(sameness) is not None


def is_fragile(graph: Graph) -> bool:
    """Whether any of its code assumes that a warp's lanes stay together."""
    return any(assumes_convergence(one) for block in graph.blocks.values() for one in block)


def _with_barriers(graph: Graph) -> set[str]:
    return {label for label, block in graph.blocks.items() if any(map(is_barrier, block))}


def _can_be_searched(graph: Graph, long_loops: list[Loop]) -> bool:
    is_guarded = any(one.guard and is_barrier(one) for block in graph.blocks.values() for one in block)
    return not is_guarded and all(loop.is_natural for loop in long_loops)


def _agreeing(graph: Graph, long_loops: list[Loop], meetings: set[str]) -> set[int]:
    """The `id` of each instruction whose plain load is taken to give all threads the same.

    That needs a meeting in each turn of its loop. Without one, a harmless race may part the threads.
    """
    agrees = dict.fromkeys(graph.blocks, all(graph.always_passes(loop, meetings) for loop in long_loops))
    for loop in sorted(long_loops, key=lambda one: -len(one.blocks)):
        agrees |= dict.fromkeys(loop.blocks, graph.always_passes(loop, meetings))
    return {id(one) for label, block in graph.blocks.items() if agrees[label] for one in block}


def _exit_conditions(graph: Graph, loop: Loop) -> list[str]:
    leaving = (label for label in loop.blocks if not loop.blocks.issuperset(graph.successors(label)))
    return [name for label in leaving for name in _conditions(graph, label)]


def _conditions(graph: Graph, label: str) -> list[str]:
    jumps = (one for one in graph.blocks[label][-2:] if one.operation in ("bra", "brx", "ret", "exit"))
    return [name for one in jumps for name in read(one) if name in graph.function.registers]


class _Sameness:
    """Which instructions give all of a block's threads the same value."""

    def __init__(self, agreeing: set[int]) -> None:
        self._agreeing = agreeing

    def holds(self, one: Instruction, differing: set[str]) -> bool:
        if is_barrier(one):
            return True
        if not self._are_same([*read(one), *one.operands[1:]], differing):
            return False
        if one.operation not in ("ld", "ldu"):
            return one.operation in COMPUTING
        is_plain = bool({"global", "shared"}.intersection(one.modifiers)) and not is_poll(one)
        return bool({"param", "const", "nc"}.intersection(one.modifiers)) or (
            is_plain and id(one) in self._agreeing
        )

    def _are_same(self, operands: Sequence[str], differing: set[str]) -> bool:
        return not any(one in differing or self._is_per_thread(one) for one in operands)

    def _is_per_thread(self, operand: str) -> bool:
        return operand != "%tid" and any(own in operand for own in _PER_THREAD)  # `read` drops its axis.


class _WarpSameness(_Sameness):
    """The same for a warp's lanes. It knows the votes, and the number of a thread's warp."""

    def __init__(self, graph: Graph, block: Dimensions, agreeing: set[int]) -> None:
        super().__init__(agreeing)
        instructions = [one for own in graph.blocks.values() for one in own]
        counts = Counter(name for one in instructions for name in written(one))
        self._only = {name: one for one in instructions for name in written(one) if counts[name] == 1}
        self._width, self._all = block[0], 2 ** min(LANES, block[0] * block[1] * block[2]) - 1

    def holds(self, one: Instruction, differing: set[str]) -> bool:
        if one.guard:
            return super().holds(one, differing)
        if mask := member_mask(one):
            is_broadcast = "idx" in one.modifiers and self._constant(one.operands[3]) == LANES - 1
            is_broadcast = is_broadcast and self._are_same(one.operands[2:3], differing)
            is_whole = (self._constant(mask) or 0) & self._all == self._all
            return is_whole and (one.operation in ("vote", "redux") or is_broadcast)
        if one.operation in ("shr", "div", "and") and one.modifiers[-1] in ("u32", "b32"):
            constant = self._constant(one.operands[2])
            divisor = constant and (2**constant if one.operation == "shr" and constant < LANES else constant)
            if divisor and not divisor % LANES and self._counts_lanes(one.operands[1], differing):
                return True
        return super().holds(one, differing)

    def _is_per_thread(self, operand: str) -> bool:
        is_row = operand in ("%tid.y", "%tid.z") and not self._width % LANES
        return super()._is_per_thread(operand) and not is_row

    def _counts_lanes(self, name: str, differing: set[str]) -> bool:
        """Whether it is the lane, plus a multiple of 32 that is the same in all."""
        one = self._only.get(name)
        if self._width % LANES or not one or one.guard:
            return False
        if one.opcode in ("mad.lo.s32", "mad.lo.u32") and self._are_same(one.operands[1:3], differing):
            is_aligned = any((self._constant(factor) or 1) % LANES == 0 for factor in one.operands[1:3])
            return is_aligned and self._counts_lanes(one.operands[3], differing)
        return one.opcode == "mov.u32" and one.operands[1] == "%tid.x"

    def _constant(self, text: str) -> int | None:
        one = self._only.get(text)
        text = one.operands[1] if one and one.operation == "mov" and not one.guard else text
        return {"WARP_SZ": LANES, "%ntid.x": self._width}.get(text) or integer(text)


class _Search:
    """All threads must come together to the blocks with barriers, and to the `heads` of long loops."""

    def __init__(self, graph: Graph, barriers: set[str], heads: set[str]) -> None:
        self._graph, self._barriers, self._heads = graph, barriers, heads
        self.collectives = {
            label
            for label, block in graph.blocks.items()
            if any(member_mask(one) or assumes_convergence(one) for one in block)
        }
        meetings, predecessors = barriers | heads, graph.predecessors()
        self._staying = set(reachable(meetings, predecessors.__getitem__))
        # Backwards, from a sink that follows each meeting.
        before = {
            label: [one for one in predecessors[label] if one not in meetings] for label in graph.blocks
        }
        before[_SINK] = sorted(meetings)
        self._passed = dominators(_SINK, before.__getitem__)

    def uniform(self, sameness: _Sameness) -> frozenset[str] | None:
        """The registers that are the same in all threads that stay. None if those may fall out of step."""
        graph, apart, differing, parting = self._graph, set[str](), set[str](), set[str]()
        while True:
            known = len(apart), len(differing)
            for label, block in graph.blocks.items():
                for one in block:
                    if label in apart or not sameness.holds(one, differing):
                        differing.update(written(one))
                if label not in parting and differing.intersection(_conditions(graph, label)):
                    if (between := self._until_joined(label)) is None:
                        return None
                    parting.add(label)
                    apart |= between
            if known == (len(apart), len(differing)):
                return frozenset(graph.function.registers.keys() - differing)

    def _until_joined(self, label: str) -> set[str] | None:
        """The blocks that threads may run apart after this branch, if they then come to the same meeting."""
        graph, successors = self._graph, self._graph.successors(label)
        ways = [(*self._passed[one], one) for one in successors if one in self._staying]
        joins = [one for one in ways[0] if all(one in way for way in ways)] if ways else []
        if joins[-1:] == [_SINK]:
            return None
        between = graph.reachable(successors, joins[-1:])
        # A lane may wait in a collective for one that has gone on, which must not then wait in a vote.
        if (
            between & self.collectives
            and graph.reachable(successors, self._barriers - self._heads) & self._heads
        ):
            return None
        return between
