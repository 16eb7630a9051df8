"""What a file does when it is imported, judged from its syntax tree."""

import ast
from collections.abc import Callable, Mapping

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

Finder = Callable[[ast.AST], set[str]]


def definitions_in(module: ast.Module) -> dict[str, ast.AST]:
    return {one.name: one for one in module.body if isinstance(one, _DEFINITIONS)}


def acts(statement: ast.stmt) -> bool:
    """Whether it does anything when the file is imported."""
    is_guard = isinstance(statement, ast.If) and "__name__" in names_in(statement.test)
    return not (is_guard or isinstance(statement, _DEFINITIONS))


def reached(node: ast.AST, find: Finder, defined: Mapping[str, ast.AST]) -> set[str]:
    """The names found in it, and in the file's functions and classes of those names, and so on."""
    found, new = set[str](), find(node)
    while new:
        found |= new
        new = {name for known in new & defined.keys() for name in find(defined[known])} - found
    return found


def names_in(node: ast.AST, context: type = ast.expr_context) -> set[str]:
    return {one.id for one in ast.walk(node) if isinstance(one, ast.Name) and isinstance(one.ctx, context)}


def called(node: ast.AST) -> set[str]:
    calls = (one.func for one in ast.walk(node) if isinstance(one, ast.Call))
    return {function.id for function in calls if isinstance(function, ast.Name)}
