"""Refuses to import a script that would launch its own `@cuda.jit` kernel, which may hold the GPU for days."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ..errors import WorkloadError

# Importing a file may leave these unrun, and a refusal must be certain.
_NOT_FOLLOWED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.If, ast.IfExp)


def refuse_native_launches(file: Path, module: ast.Module) -> None:
    """Of the kernels that `module` hands to Slicewise. It looks there, and in the files beside it that it imports."""
    if not (kernels := _kernels_given(module)):
        return
    scripts = {file: module}
    for path in (file.with_name(f"{name}.py") for name in _imported(module)):
        with suppress(OSError, SyntaxError, ValueError):  # It is no neighbour, or the import will say why.
            scripts[path] = ast.parse(path.read_bytes())
    for path, script in scripts.items():
        functions = {one.name: one for one in script.body if isinstance(one, ast.FunctionDef)}
        for statement in script.body:
            if launched := kernels & {_launched(node) for node in _run_by(statement, functions)}:
                raise WorkloadError(
                    f"{path}, line {statement.lineno}, launches {min(launched)} whenever the file is imported, "
                    'without Slicewise. Put the script\'s host code under `if __name__ == "__main__":`.'
                )


def _kernels_given(module: ast.Module) -> set[str]:
    """By the names that they were defined with."""
    nodes = list(ast.walk(module))
    original = {one.asname: one.name for one in nodes if isinstance(one, ast.alias)}
    given = [
        _last_name(argument)
        for one in nodes
        if isinstance(one, ast.Call) and _last_name(one.func) in ("KernelPass", "SpanKernel")
        for argument in (*one.args[:1], *(named.value for named in one.keywords if named.arg == "kernel"))
    ]
    return {original.get(name, name) for name in given if name}


def _imported(module: ast.Module) -> Iterator[str]:
    for node in _run_by(module, {}):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module


def _run_by(start: ast.AST, functions: Mapping[str, ast.FunctionDef]) -> Iterator[ast.AST]:
    """Its own nodes, and those of the `functions` that it comes to call."""
    waiting, uncalled = [start], dict(functions)
    while waiting:
        if isinstance(node := waiting.pop(), _NOT_FOLLOWED):
            continue
        yield node
        waiting += ast.iter_child_nodes(node)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in uncalled:
            waiting += uncalled.pop(node.func.id).body


def _launched(node: ast.AST) -> str:
    """The kernel's name, if this is `kernel[grid, block](...)` or `kernel.forall(n)`."""
    match node:
        case ast.Call(ast.Subscript(kernel) | ast.Attribute(kernel, "forall")):
            return _last_name(kernel)
    return ""


def _last_name(node: ast.expr) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
