"""Which registers hold a value that may yet be read."""

from .flow import Graph
from .instructions import CARRY, read, written


def live_registers(graph: Graph) -> dict[str, frozenset[str]]:
    """At the top of each block. The carry flag counts as a register."""
    registers = {*graph.function.registers, CARRY}
    live: dict[str, frozenset[str]] = {}
    killed: dict[str, set[str]] = {}
    for label, block in graph.blocks.items():
        used, killed[label] = set[str](), set[str]()
        for instruction in block:
            used |= registers.intersection(read(instruction)) - killed[label]
            if not instruction.guard:
                killed[label].update(written(instruction))
        live[label] = frozenset(used)
    predecessors, waiting = graph.predecessors(), dict.fromkeys(graph.blocks)
    while waiting:
        label, _ = waiting.popitem()
        for earlier in predecessors[label]:
            if more := live[label] - killed[earlier] - live[earlier]:
                live[earlier] |= more
                waiting[earlier] = None
    return live
