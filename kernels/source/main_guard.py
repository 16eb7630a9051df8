"""What a script does outside `if __name__ == "__main__":`, and so would do again in each worker that loads it."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TypeGuard

GUARD = '`if __name__ == "__main__":`'

_STARTING = {
    *(f"slicewise.flows.{name}" for name in ("campaign", "queue", "schedule", "serve")),
    *(f"slicewise.tasks.{name}" for name in ("checkpoints", "create", "fork")),
}
_COMMAND_LINE = {"argv", "parse_args", "parse_known_args"}
_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef


def line_that_starts_a_campaign(module: ast.Module) -> int | None:
    """Of the first statement that would, if the file were imported."""
    names = _starting_names(module)

    def starts(node: ast.AST) -> bool:
        return isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in names

    return _first_line(module, starts) if names else None


def defines(module: ast.Module, name: str) -> bool:
    """Whether importing the script assigns the name, without the command line that only this process has."""

    def assigns(node: ast.AST) -> bool:
        return _is_assigned(node) and node.id == name

    def reads_command_line(node: ast.AST) -> bool:
        return getattr(node, "id", getattr(node, "attr", "")) in _COMMAND_LINE

    return bool(_first_line(module, assigns)) and not _first_line(module, reads_command_line)


def _is_assigned(node: ast.AST) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)


def _starting_names(module: ast.Module) -> set[str]:
    """How this file would write each function that starts a campaign, going by its imports."""
    imported: list[tuple[str, str]] = []  # The name in this file, and the full one.
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            imported += [(one.asname, one.name) for one in node.names if one.asname]
            imported += [("slicewise", "slicewise") for one in node.names if one.name.startswith("slicewise")]
        elif isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            imported += [("", node.module or "")]
        elif isinstance(node, ast.ImportFrom):
            imported += [(one.asname or one.name, f"{node.module}.{one.name}") for one in node.names]
    own = {node.id for node in ast.walk(module) if _is_assigned(node)}  # These hide names that `*` imports.
    return {
        (local + function.removeprefix(full)).lstrip(".")
        for local, full in imported
        for function in _STARTING
        if f"{function}.".startswith(f"{full}.") and (local or function.rpartition(".")[2] not in own)
    }


def _first_line(module: ast.Module, is_wanted: Callable[[ast.AST], bool]) -> int | None:
    """Of a statement that comes to such a node, also through the file's own functions and methods."""
    uncalled = _bodies(module)
    for statement in module.body:
        waiting: list[ast.AST] = [statement]
        while waiting:
            if is_wanted(node := waiting.pop()):
                return statement.lineno
            waiting += _parts_that_run(node)
            match node:
                case ast.Call(ast.Name(name)):
                    waiting += uncalled.pop(name, ())
                case ast.Call(ast.Attribute(attr=name)):
                    waiting += uncalled.pop(f".{name}", ())
    return None


def _bodies(module: ast.Module) -> dict[str, list[ast.stmt]]:
    """What a call runs, by the name of the function or class. The name of a method begins with a dot."""
    bodies = defaultdict[str, list[ast.stmt]](list)
    for parent in ast.walk(module):
        for node in (one for one in ast.iter_child_nodes(parent) if isinstance(one, _FUNCTIONS)):
            if not isinstance(parent, ast.ClassDef):
                bodies[node.name] += node.body
            else:
                bodies[parent.name if node.name.startswith("__") else f".{node.name}"] += node.body
    return bodies


def _parts_that_run(node: ast.AST) -> Iterator[ast.AST]:
    if isinstance(node, (*_FUNCTIONS, ast.Lambda)):
        yield from (node.args, *getattr(node, "decorator_list", ()))
    elif isinstance(node, ast.If) and _is_guard(node.test):
        yield from node.orelse
    else:
        yield from ast.iter_child_nodes(node)


def _is_guard(test: ast.expr) -> bool:
    match test:
        case ast.BoolOp(ast.And(), parts):
            return any(map(_is_guard, parts))
        case ast.Compare(left, [ast.Eq() | ast.In()], [right]):
            return "__name__" in (ast.unparse(left), ast.unparse(right)) and "__main__" in ast.unparse(test)
    return False
