"""A generator's body once it is lowered, and the statements that only such a body has."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ....declaration.parameter_reads import parameters_among, parameters_read
from ....python.transforms.definition import Definition
from ....python.transforms.syntax import Block, within

Compound = ast.If | ast.While | ast.For


class Pause(ast.stmt):
    """Stands where a `yield` stood."""

    _fields = ()
    number: int  # From 1, in the order of the source.
    stays = False  # Whether the next step may follow on the spot.
    turns = ""  # If it stays, and ends every turn of its loop: the variable that counts those.


class Counted(ast.While):
    """Stands where a `for` that holds a yield stood."""

    left: str  # The variable that counts its turns down.


class Entered(ast.Pass):
    """Stands where a helper begins."""

    unassigned: set[str]  # Its variables, whose values from an earlier call are gone.


@dataclass
class LoweredGenerator(Definition):
    """Its parameters are the lane, `p` and `out`."""

    places: list[str] = field(default_factory=list)  # Where each yield is, in words that survive formatting.
    lines: list[int] = field(default_factory=list)
    transient: set[str] = field(default_factory=set)  # A helper's result never has to outlive a yield.


def once(body: Block) -> ast.While:
    """A block that `break` leaves."""
    return ast.While(ast.Constant(True), [*body, ast.Break()], [])


def pauses(nodes: Sequence[ast.AST]) -> list[Pause]:
    return [node for node in within(nodes) if isinstance(node, Pause)]


def read_before_loops(generator: LoweredGenerator) -> frozenset[str]:
    """The parameters that may be read ahead of some yield, but for those in the innermost loops that hold one."""
    found, passed = set(), set()
    for node in _outside_step_loops(generator.body):
        if pauses([node]):
            found |= passed
            continue
        passed |= parameters_among(within([node]), generator.parameters)
        passed = passed.union(*(parameters_read(generator.static(part)) for part in within([node])))
    return frozenset(found)


def _outside_step_loops(body: Block) -> Iterator[ast.AST]:
    """The statements and tests in order, with each innermost loop that holds a yield as one."""
    for statement in body:
        if isinstance(statement, ast.If | ast.While) and pauses([statement]) and not _is_step_loop(statement):
            yield statement.test
            yield from _outside_step_loops([*statement.body, *statement.orelse])
        else:
            yield statement


def _is_step_loop(statement: ast.stmt) -> bool:
    loops = [
        one
        for one in within([statement])
        if isinstance(one, ast.While) and pauses([one]) and not isinstance(one.body[-1], ast.Break)
    ]
    return loops == [statement]
