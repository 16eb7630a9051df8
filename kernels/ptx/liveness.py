"""Which registers hold a value that may yet be read."""

from collections.abc import Iterable

from .flow import Graph
from .instructions import CARRY, read, written
from .syntax import BYTES, Function, Statement, code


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


def zeros(function: Function, names: Iterable[str]) -> list[Statement]:
    """For a jump that leads past their use. Left unset there, they would count as live all the way back."""

    def zero(name: str, kind: str) -> str:
        return f"setp.ne.u32 {name}, 0, 0" if kind == "pred" else f"mov.b{8 * BYTES[kind]} {name}, 0"

    return code(";".join(zero(name, function.registers[name]) for name in sorted(names)))
