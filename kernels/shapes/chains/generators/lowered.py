"""A generator's body once it is lowered, and the statements that only such a body has."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field

from ....rewriting.definition import Definition
from ....rewriting.syntax import Block, within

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
