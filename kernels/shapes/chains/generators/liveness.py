"""Which variables matter at each yield: those that may have been assigned before it, and may be read after it."""

import ast
from dataclasses import dataclass, field

from .syntax import Block, LoweredGenerator, Pause, names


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


def analyse(generator: LoweredGenerator) -> dict[int, Point]:
    """By the number of each yield that can be reached, and 0 for the top of the function."""
    nodes: list[_Node] = []
    points: dict[int, _Node] = {}

    def node(syntax: list[ast.AST], *following: _Node) -> _Node:
        nodes.append(new := _Node(names(syntax, ast.Load), names(syntax, ast.Store), list(following)))
        return new

    def block(statements: Block, after: _Node, loop: tuple[_Node, _Node] | None) -> _Node:
        for statement in reversed(statements):
            after = one(statement, after, loop)
        return after

    def one(statement: ast.stmt, after: _Node, loop: tuple[_Node, _Node] | None) -> _Node:
        match statement:
            case Pause():
                return points.setdefault(statement.number, node([], after))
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

    points[0] = node([], block(generator.body, node([]), None))
    points[0].assigned = set()
    while _spread(nodes):
        pass
    return {
        number: Point(frozenset(point.live), frozenset(point.live & point.assigned - generator.transient))
        for number, point in sorted(points.items())
        if point.assigned is not None
    }


def _spread(nodes: list[_Node]) -> bool:
    """One round toward the fixed point. Returns whether anything changed."""
    before = [(len(node.live), node.assigned is not None and len(node.assigned) + 1) for node in nodes]
    for node in nodes:  # They were made from the end backward.
        node.live = node.reads | set().union(*(other.live for other in node.following)) - node.writes
    for node in reversed(nodes):
        for other in node.following if node.assigned is not None else ():
            other.assigned = (other.assigned or set()) | (node.assigned or set()) | node.writes
    return before != [
        (len(node.live), node.assigned is not None and len(node.assigned) + 1) for node in nodes
    ]
