"""Which variables matter at each statement: those that may be read after it, and whether they have values yet."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from ....python.transforms.syntax import Block, names
from ....python.transforms.unassigned import Names, find_unassigned
from .lowered import LoweredGenerator, pauses

Key = TypeVar("Key")


@dataclass(eq=False)
class _Node:
    """One statement, or the test of one, in the graph of where control can go."""

    reads: set[str] = field(default_factory=set)
    writes: set[str] = field(default_factory=set)
    following: list["_Node"] = field(default_factory=list)
    live: set[str] = field(default_factory=set)  # These may be read from here on, before they are assigned.
    assigned: set[str] | None = None  # These may have been assigned before it. None if it is never reached.


@dataclass(frozen=True)
class Point:
    live: frozenset[str]
    kept: frozenset[str]  # Those of the live that may have a value.


@dataclass(frozen=True)
class Liveness:
    """Only what can be reached is in it."""

    points: dict[int, Point]  # By the number of each yield, and 0 for the top of the function.
    before: dict[ast.stmt, Point]
    after: dict[ast.stmt, Point]
    unassigned: dict[ast.stmt, Names]  # Before each statement, the variables that may have no value.
    unset: dict[int, Names]  # Those of them that are live at each point.


def analyse(generator: LoweredGenerator) -> Liveness:
    nodes: list[_Node] = []
    before: dict[ast.stmt, _Node] = {}
    behind: dict[ast.stmt, _Node] = {}

    def node(syntax: list[ast.AST], *following: _Node) -> _Node:
        nodes.append(new := _Node(names(syntax, ast.Load), names(syntax, ast.Store), list(following)))
        return new

    def block(statements: Block, after: _Node, loop: tuple[_Node, _Node] | None) -> _Node:
        for statement in reversed(statements):
            behind[statement] = node([], after)
            before[statement] = after = node([], one(statement, behind[statement], loop))
        return after

    def one(statement: ast.stmt, after: _Node, loop: tuple[_Node, _Node] | None) -> _Node:
        match statement:
            case ast.Continue() | ast.Break() if loop:
                return loop[isinstance(statement, ast.Break)]
            case ast.Return() | ast.Raise():
                return node([statement])
            case ast.If(test, body, orelse):
                return node([test], block(body, after, loop), block(orelse, after, loop))
            case ast.While(test, body, orelse):
                head, is_endless = node([test]), isinstance(test, ast.Constant) and test.value
                head.following = [block(body, head, (head, after))] + (
                    [] if is_endless else [block(orelse, after, loop)]
                )
                return head
            case ast.For(target, values, body, orelse):
                head = node([])
                head.following = [
                    node([target], block(body, head, (head, after))),
                    block(orelse, after, loop),
                ]
                return node([values], head)
        plain = node([statement], after)
        if isinstance(statement, ast.AugAssign):
            plain.reads |= plain.writes
        return plain

    top = node([], block(generator.body, node([]), None))
    top.assigned = set()
    while _spread(nodes):
        pass

    def reached(found: Mapping[Key, _Node]) -> dict[Key, Point]:
        return {
            key: Point(
                frozenset(at.live),
                frozenset(at.live & at.assigned - generator.transient),
            )
            for key, at in found.items()
            if at.assigned is not None
        }

    unassigned = {
        statement: unset - generator.transient
        for statement, unset in find_unassigned(generator.body, set(generator.parameters)).items()
    }
    places = {0: generator.body[0]} | {pause.number: pause for pause in pauses(generator.body)}
    points = reached({number: behind[one] if number else top for number, one in sorted(places.items())})
    unset = {number: unassigned[places[number]] & point.live for number, point in points.items()}
    return Liveness(points, reached(before), reached(behind), unassigned, unset)


def _spread(nodes: list[_Node]) -> bool:
    """One round toward the fixed point. Returns whether anything changed."""
    before = list(map(_sizes, nodes))
    for node in nodes:  # They were made from the end backward.
        node.live = node.reads | set().union(*(other.live for other in node.following)) - node.writes
    for node in reversed(nodes):
        for other in node.following if node.assigned is not None else ():
            other.assigned = (other.assigned or set()) | (node.assigned or set()) | node.writes
    return before != list(map(_sizes, nodes))


def _sizes(node: _Node) -> tuple[int, int]:
    return len(node.live), -1 if node.assigned is None else len(node.assigned)
