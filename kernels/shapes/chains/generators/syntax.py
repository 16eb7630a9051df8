"""Small pieces of Python syntax trees, for the compiler to build with."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

Block = list[ast.stmt]


class Pause(ast.stmt):
    """Stands where a `yield` stood."""

    _fields = ()
    number: int  # From 1, in the order of the source.
    stays = False  # Whether the next step may follow on the spot.


class Counted(ast.While):
    """Stands where a `for` that holds a yield stood."""


@dataclass
class LoweredGenerator:
    """A generator, lowered. Its parameters are the lane, `p` and `out`."""

    function: FunctionType
    parameters: list[str]
    body: Block = field(default_factory=list)
    namespace: dict[str, Any] = field(default_factory=dict)
    places: list[str] = field(default_factory=list)  # Where each yield is, in words that survive formatting.
    lines: list[int] = field(default_factory=list)
    transient: set[str] = field(default_factory=set)  # A helper's result never has to outlive a yield.
    taken: set[str] = field(default_factory=set)

    def fresh(self, wish: str) -> str:
        """A name that nothing else has."""
        while wish in self.taken:
            wish += "_"
        self.taken.add(wish)
        return wish

    def refer(self, value: Any, wish: str = "") -> ast.Name:
        """A global that stands for `value`."""
        known = next((name for name, other in self.namespace.items() if other is value), None)
        self.namespace[known := known or self.fresh(wish or value.__name__)] = value
        return load(known)

    def call(self, function: Any, *arguments: ast.expr) -> ast.Call:
        return ast.Call(self.refer(function), list(arguments), [])

    def define(self, parameters: Sequence[str], body: Block) -> FunctionType:
        """A function that bears the generator's name, file and lines, for errors and tracebacks."""
        code = self.function.__code__
        module = ast.parse(f"def {code.co_name}({', '.join(parameters)}): pass")
        definition: Any = ast.increment_lineno(module, code.co_firstlineno - 1).body[0]
        definition.body = body or definition.body
        for node in ast.walk(module):
            if hasattr(node, "lineno"):  # Statements have moved, so their columns mean nothing.
                vars(node).update(end_lineno=vars(node)["lineno"], col_offset=0, end_col_offset=0)
        defined: dict[str, Any] = {}
        namespace = {**self.namespace, "__name__": self.function.__module__}
        exec(compile(ast.fix_missing_locations(module), code.co_filename, "exec"), namespace, defined)
        return defined[code.co_name]


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(name: str, value: ast.expr | bool | int | None) -> ast.Assign:
    return ast.Assign(
        [ast.Name(name, ast.Store())], value if isinstance(value, ast.expr) else ast.Constant(value)
    )


def copied(syntax: Any) -> Any:
    """Unlike `deepcopy`, this makes two of a node that stands in two places, so that each can be changed."""
    if isinstance(syntax, list):
        return [copied(node) for node in syntax]
    if not isinstance(syntax, ast.AST):
        return syntax
    copy = type(syntax).__new__(type(syntax))
    # Only the fields: after a traceback, IPython leaves a `parent` on the nodes that all trees share.
    vars(copy).update(vars(syntax), **{name: copied(value) for name, value in ast.iter_fields(syntax)})
    return copy


def once(body: Block) -> ast.While:
    """A block that `break` leaves."""
    return ast.While(ast.Constant(True), [*body, ast.Break()], [])


def within(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """In the order of the source."""
    for node in nodes:
        yield node
        yield from within(list(ast.iter_child_nodes(node)))


def pauses(nodes: Sequence[ast.AST]) -> list[Pause]:
    return [node for node in within(nodes) if isinstance(node, Pause)]


def names(nodes: Sequence[ast.AST], context: type) -> set[str]:
    return {node.id for node in within(nodes) if isinstance(node, ast.Name) and isinstance(node.ctx, context)}
