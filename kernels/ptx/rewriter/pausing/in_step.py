"""Finds out whether a block's threads are in step: all pass the same barriers and turns of long loops, in order.

Such a block can pause as one, by a vote, and no barrier or collective has to count who came. Threads may still part
between those, and may leave for good.
"""

from ....graphs import dominators, reachable
from ...flow import Graph, Loop
from ...instructions import COMPUTING, assumes_convergence, is_barrier, member_mask, read, written
from ...syntax import Instruction

_PER_THREAD = ("%tid", "%lane", "%warp", "%clock", "%globaltimer", "%smid")
_SINK = ""


def are_in_step(graph: Graph, long_loops: list[Loop]) -> bool:
    """False too if no long loop has a barrier or a collective, since then a vote would only cost."""
    barriers = {label for label, block in graph.blocks.items() if any(map(is_barrier, block))}
    collectives = {label for label, block in graph.blocks.items() if any(map(_needs_lanes, block))}
    looping = {label for loop in long_loops for label in loop.blocks}
    if not (looping & (barriers | collectives) and all(loop.is_natural for loop in long_loops)):
        return False
    if any(one.guard for label in barriers for one in graph.blocks[label] if is_barrier(one)):
        return False
    heads = {loop.head for loop in long_loops}
    # Threads that met at barriers by different ways would be wrong natively too, so they have read the same.
    loads_agree = all(graph.always_passes(loop, barriers) for loop in long_loops)
    branches = _Branches(graph, barriers | heads)
    apart, differing = set[str](), set[str]()  # The blocks that only some threads run, and the registers.
    while True:
        known = len(apart), len(differing)
        for label, block in graph.blocks.items():
            for one in block:
                if label in apart or _may_differ(one, differing, loads_agree):
                    differing.update(written(one))
            if len(graph.successors(label)) > 1 and differing.intersection(
                read(block[-2:][0]) + read(block[-1])
            ):
                if (between := branches.until_joined(label)) is None:
                    return False
                # A lane may wait in a collective for one that has gone on, which must not then wait in the vote.
                if (
                    between & collectives
                    and graph.reachable(graph.successors(label), barriers - heads) & heads
                ):
                    return False
                apart |= between
        if known == (len(apart), len(differing)):
            return True


def _needs_lanes(one: Instruction) -> bool:
    return bool(member_mask(one)) or assumes_convergence(one)


def _may_differ(one: Instruction, differing: set[str], loads_agree: bool) -> bool:
    if is_barrier(one):
        return False
    if any(name in differing or name.startswith(_PER_THREAD) for name in read(one)):
        return True
    if one.operation in ("ld", "ldu"):
        modifiers = set(one.modifiers)
        is_plain = modifiers & {"global", "shared"} and not modifiers & {
            "volatile",
            "relaxed",
            "acquire",
            "cv",
            "cg",
        }
        is_argument = "param" in modifiers and not differing.intersection(one.names())
        return not (is_argument or modifiers & {"const", "nc"} or (loads_agree and is_plain))
    return one.operation not in COMPUTING


class _Branches:
    """`meetings` has the blocks to which all threads must come together."""

    def __init__(self, graph: Graph, meetings: set[str]) -> None:
        predecessors = graph.predecessors()
        self._graph, self._staying = graph, set(reachable(meetings, predecessors.__getitem__))
        # Backwards, from a sink that follows each meeting.
        before = {
            label: [one for one in predecessors[label] if one not in meetings] for label in graph.blocks
        }
        before[_SINK] = sorted(meetings)
        self._passed = dominators(_SINK, before.__getitem__)

    def until_joined(self, label: str) -> set[str] | None:
        """The blocks that threads may run apart after this branch. None if they may come to different meetings."""
        successors = self._graph.successors(label)
        ways = [(*self._passed[one], one) for one in successors if one in self._staying]
        joins = [one for one in ways[0] if all(one in way for way in ways)] if ways else [None]
        if joins[-1] == _SINK:
            return None
        return self._graph.reachable(successors, filter(None, joins[-1:]))
