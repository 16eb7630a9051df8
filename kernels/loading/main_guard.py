"""What a script does outside `if __name__ == "__main__":`, and so would do again in each worker that loads it."""

import ast
import os
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import TypeGuard

GUARD = '`if __name__ == "__main__":`'
LOADED = "_workload_"  # How the name of a module begins, when Slicewise itself runs its file.

_STARTING = {
    *(f"slicewise.flows.{name}" for name in ("campaign", "queue", "schedule", "serve")),
    *(f"slicewise.tasks.{name}" for name in ("checkpoints", "create", "fork")),
}
_COMMAND_LINE = {"argv", "parse_args", "parse_known_args"}
_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef


def line_that_starts_a_campaign(file: Path) -> int | None:
    """Of the first statement that would, if the file were imported. It goes by names, so it can miss one."""

    def starts(source: _Source, node: ast.AST) -> bool:
        is_name = isinstance(node, ast.Name | ast.Attribute)
        return is_name and not _STARTING.isdisjoint(source.full_names(ast.unparse(node)))

    return _first_line(file, starts)


def line_running_unguarded(file: Path) -> int | None:
    """Of the statement that some thread is running now, if no guard lies between that and this call."""
    for innermost in sys._current_frames().values():
        lines = [
            (line, frame.f_code.co_name)
            for frame, line in traceback.walk_stack(innermost)
            if _is_same(frame.f_code.co_filename, file)
            and not frame.f_globals.get("__name__", "").startswith(LOADED)
        ]
        if outermost := next((line for line, name in lines if name == "<module>"), None):
            module = ast.parse(file.read_bytes())
            guards = [node for node in ast.walk(module) if isinstance(node, ast.If) and _is_guard(node.test)]
            guarded = [range(one.body[0].lineno, (one.body[-1].end_lineno or 0) + 1) for one in guards]
            if not any(line in span for line, _ in lines for span in guarded):
                return outermost
    return None


def defines(file: Path, name: str) -> bool:
    """Whether importing the script assigns the name, without the command line that only this process has."""

    def assigns(source: _Source, node: ast.AST) -> bool:
        return source.file == file and _is_assigned(node) and node.id == name

    def reads_command_line(source: _Source, node: ast.AST) -> bool:
        return source.file == file and getattr(node, "id", getattr(node, "attr", "")) in _COMMAND_LINE

    return bool(_first_line(file, assigns)) and not _first_line(file, reads_command_line)


def _is_same(name: str, file: Path) -> bool:
    return Path(name).name == file.name and Path(name).resolve() == file.resolve()


def _is_assigned(node: ast.AST) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)


class _Source:
    """A file's functions, and what its imports stand for."""

    def __init__(self, file: Path) -> None:
        self.file, self.module = file, ast.parse(file.read_bytes())
        self.uncalled = _bodies(self.module)
        self.imported = defaultdict[str, list[str]](list)  # By the name in this file, which may be `*`.
        for node in ast.walk(self.module):
            for one in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                first, within = one.name.partition(".")[0], getattr(node, "module", None) or ""
                full = f"{within}.{one.name if one.asname else first}"
                self.imported[one.asname or first].append(full.strip(".*"))
        # These hide names that `*` imports.
        self._own = {node.id for node in ast.walk(self.module) if _is_assigned(node)} | set(self.uncalled)

    def full_names(self, name: str) -> list[str]:
        first, dot, rest = name.partition(".")
        starred = [] if first in self._own else [f"{module}.{name}" for module in self.imported.get("*", ())]
        return [full + dot + rest for full in self.imported.get(first, ())] + starred

    def in_neighbours(self, name: str) -> Iterator[tuple[Path, str]]:
        """The files beside this one, or in its package, that a name may come from, and the name there."""
        folder = self.file.parent
        packages = takewhile(lambda one: (one / "__init__.py").is_file(), [folder, *folder.parents])
        for root in [folder, *(package.parent for package in packages)]:
            for parts in (full.split(".") for full in self.full_names(name)):
                for n, _ in enumerate(takewhile(str.isidentifier, parts[:-1]), start=1):
                    module = root.joinpath(*parts[:n])
                    files = filter(os.path.isfile, [Path(f"{module}.py"), module / "__init__.py"])
                    yield from ((file, ".".join(parts[n:])) for file in files if parts[0] != "slicewise")


def _first_line(file: Path, is_wanted: Callable[[_Source, ast.AST], bool]) -> int | None:
    """Of a statement that comes to such a node, also through functions and methods of the file and its neighbours."""
    sources, followed = {file: _Source(file)}, set[tuple[Path, str, str]]()

    def run_by(source: _Source, called: str) -> Iterator[tuple[_Source, ast.AST]]:
        yield from ((source, node) for node in source.uncalled.pop(called, ()))
        if "." in called and called.partition(".")[0] not in source.imported:
            method = f".{called.rpartition('.')[2]}"
            yield from ((one, node) for one in sources.values() for node in one.uncalled.pop(method, ()))
        for other, name in source.in_neighbours(called):
            # By its two ends, since imports in a circle can lengthen a name for ever.
            if (key := (other, name.partition(".")[0], name.rpartition(".")[2])) not in followed:
                followed.add(key)
                with suppress(OSError, SyntaxError, ValueError):  # Importing it will say why.
                    sources[other] = sources.get(other) or _Source(other)
                    yield sources[other], ast.parse(f"{name}()")

    for statement in sources[file].module.body:
        waiting: list[tuple[_Source, ast.AST | str]] = [(sources[file], statement)]
        while waiting:
            source, node = waiting.pop()
            if isinstance(node, str):
                waiting += run_by(source, node)
            elif is_wanted(source, node):
                return statement.lineno
            else:  # A call is followed after its parts, which may bring in the class of a method.
                waiting += [(source, ast.unparse(node.func))] if isinstance(node, ast.Call) else []
                waiting += [(source, part) for part in _parts_that_run(node)]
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
