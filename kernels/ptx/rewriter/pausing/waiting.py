"""Finds the loops in which a thread may wait for another, by a flag or a lock in memory.

Such a loop need not end until some other thread has gone on, so that one must never be held back for it.
"""

from ....graphs import reachable
from ...flow import Graph, Loop
from ...instructions import is_poll, read, written
from ...syntax import Instruction, Label, code
from .context import Context

_STACK = ""  # Stands for all of local memory, as if it were one register.


def is_waiting(graph: Graph, loop: Loop) -> bool:
    """Whether it sleeps, or what it reads of other threads' writes may decide when it ends."""
    labels = loop.blocks
    if not loop.is_natural:
        labels = graph.reachable([loop.head]) & graph.reaching(loop.head)
    instructions = [(label, one) for label in labels for one in graph.blocks[label]]
    operations = {one.operation for _, one in instructions}
    if "nanosleep" in operations:
        return True
    has_fence = bool(operations & {"membar", "fence"})  # After one, even a plain load is repeated.

    # The registers whose values, and the blocks whose running, depend on a poll.
    polled, steered = set[str](), set[str]()
    while True:
        known = len(polled), len(steered)
        for label, one in instructions:
            is_source = is_poll(one) or (has_fence and one.operation == "ld")
            if not (is_source or label in steered or polled.intersection(_sources(one))):
                continue
            polled.update(_targets(one))
            if one.operation in ("bra", "brx"):
                if not labels.issuperset(graph.successors(label)):
                    return True
                if label not in steered:
                    steered |= _chosen_by(graph, loop, labels, label)
        if known == (len(polled), len(steered)):
            return False


def make_way(context: Context) -> None:
    """Lets blocks meet at `grid.sync()` that cannot all run at once, as on a smaller card or with `--sms`.

    A thread then pauses at once in a loop that only reads memory until that has changed.
    """
    graph = context.graph
    for loop in graph.loops() if context.syncs_grid else ():
        block = graph.blocks[loop.head]
        polls = {one.operation for one in block if is_poll(one)}
        if len(loop.blocks) == 1 and polls == {"ld"} and is_waiting(graph, loop):
            label, source = context.kernel.fresh("crowded"), block[-2].source
            pause = context.add_point(loop.head, source, is_waiting=True)
            graph.redirect([loop.head], loop.head, label)
            test = context.jump_if(pause, "is_crowded", context.own.control)
            graph.add([Label(label), *test, *code(f"bra {loop.head}", source)], after=loop.head)


def _chosen_by(graph: Graph, loop: Loop, labels: set[str], branch: str) -> set[str]:
    """The blocks that follow a branch, up to one that every turn passes."""

    def following(block: str) -> list[str]:
        return [
            one for one in graph.successors(block) if one in labels and not graph.always_passes(loop, [one])
        ]

    return set(reachable(following(branch), following))


def _sources(one: Instruction) -> list[str]:
    return [*read(one), _STACK] if one.operation == "ld" and _may_be_local(one) else read(one)


def _targets(one: Instruction) -> list[str]:
    return [_STACK] if one.operation == "st" and _may_be_local(one) else written(one)


def _may_be_local(one: Instruction) -> bool:
    return not {"global", "shared", "const", "param"} & set(one.modifiers)
