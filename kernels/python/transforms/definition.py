"""A function as a syntax tree, with the values of the globals that it reads."""

import __future__

import ast
import builtins
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from ...errors import error_at
from ...introspection.canonical import definition_of
from .syntax import Block, assignments, copied, load, names

_made: WeakKeyDictionary[FunctionType, ast.FunctionDef] = WeakKeyDictionary()  # These are in no file.


@dataclass
class Definition:
    """The steps change its body in place, and `define` makes a function of that."""

    function: FunctionType
    parameters: list[str]  # In order, as in `a`, `*rest` or `**options`.
    body: Block = field(default_factory=list)
    namespace: dict[str, Any] = field(default_factory=dict)
    taken: set[str] = field(default_factory=set)
    # Somewhere in the body, these hide a global of their name.
    variables: set[str] = field(default_factory=set)

    def fresh(self, wish: str) -> str:
        """A name that nothing else has."""
        while wish in self.taken:
            wish += "_"
        self.taken.add(wish)
        return wish

    def refer(self, value: Any, wish: str = "") -> ast.Name:
        """A global that stands for `value`."""
        known = (
            name for name, other in self.namespace.items() if other is value and name not in self.variables
        )
        name = next(known, None) or self.fresh(
            wish or re.sub(r"\W", "_", getattr(value, "__name__", "value"))
        )
        self.namespace[name] = value
        return load(name)

    def call(self, function: Any, *arguments: ast.expr) -> ast.Call:
        return ast.Call(self.refer(function), list(arguments), [])

    def static(self, expression: ast.AST) -> Any:
        """What a global stands for, or a member of a global module, class or tuple. None for anything else."""
        match expression:
            case ast.Name(name, ast.Load()) if name not in self.variables:
                return self.namespace.get(name)
            case ast.Attribute(owner, name, ast.Load()) if isinstance(
                held := self.static(owner), ModuleType | type
            ):
                return getattr(held, name, None)
            case ast.Subscript(owner, ast.Constant(int(index))) if isinstance(
                held := self.static(owner), tuple
            ):
                return held[index] if index < len(held) else None
        return None

    def refuse(self, node: ast.AST | int, cause: str) -> NoReturn:
        code = self.function.__code__
        line = node if isinstance(node, int) else getattr(node, "lineno", code.co_firstlineno)
        raise error_at(code.co_filename, line, cause)

    def define(self, parameters: Sequence[str], body: Block) -> FunctionType:
        """A function that bears this one's name, file and lines, for errors and tracebacks."""
        code = self.function.__code__
        module = ast.parse(f"def _({', '.join(parameters)}): pass")
        definition: Any = ast.increment_lineno(module, code.co_firstlineno - 1).body[0]
        definition.name, definition.body = code.co_name, body or definition.body
        for node in ast.walk(module):
            if hasattr(node, "lineno"):  # Statements have moved, so their columns mean nothing.
                vars(node).update(end_lineno=vars(node)["lineno"], col_offset=0, end_col_offset=0)
        defined: dict[str, Any] = {}
        flags = code.co_flags & __future__.annotations.compiler_flag
        compiled = compile(ast.fix_missing_locations(module), code.co_filename, "exec", flags)
        exec(compiled, {**self.namespace, "__name__": self.function.__module__}, defined)
        _made[defined[code.co_name]] = definition
        return defined[code.co_name]


def is_made(function: FunctionType) -> bool:
    return function in _made


def read(function: FunctionType) -> Definition:
    """Keyword-only parameters become ordinary ones, since Numba has no others."""
    node = copied(_made.get(function) or definition_of(function))
    body: Block = (
        node.body if isinstance(node.body, list) else [ast.copy_location(ast.Return(node.body), node.body)]
    )
    arguments, outer = node.args, outer_names(function)
    parameters = [one.arg for one in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]
    variables = {
        *parameters,
        *assignments(body),
        *(one.arg for one in (arguments.vararg, arguments.kwarg) if one),
    }
    namespace = {name: outer[name] for name in sorted(names(body, ast.Load)) if name in outer}
    parameters += [f"*{arguments.vararg.arg}"] if arguments.vararg else []
    found = Definition(function, parameters, body, namespace, variables | names(body, ast.Load), variables)
    if arguments.kwarg or (arguments.vararg and arguments.kwonlyargs):
        found.refuse(
            node,
            "Compiled code takes no `**keywords`, nor a keyword after `*arguments`. Name each parameter.",
        )
    return found


def outer_names(function: FunctionType) -> dict[str, Any]:
    enclosed = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {**vars(builtins), **function.__globals__, **{name: cell.cell_contents for name, cell in enclosed}}
