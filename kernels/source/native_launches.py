"""Refuses to import a script that would launch its own `@cuda.jit` kernel, which may hold the GPU for days."""

import ast
from pathlib import Path

from ..errors import WorkloadError
from .top_level import acts, called, definitions_in, reached

LAUNCHED = "launched "  # Before a name, to tell a launch from a call.


def refuse_native_launches(file: Path, module: ast.Module) -> None:
    """Of the kernels that `module` hands to Slicewise. It looks there, and in the files beside it that it imports."""
    if not (kernels := _kernels_given(module)):
        return
    beside = [file.with_name(f"{name}.py") for name in sorted(_imported(module))]
    scripts = {file: module} | {one: ast.parse(one.read_bytes(), one) for one in beside if one.is_file()}
    for path, script in scripts.items():
        for statement in filter(acts, script.body):
            found = reached(statement, _calls_and_launches, definitions_in(script))
            if launched := [name for name in kernels if LAUNCHED + name in found]:
                raise WorkloadError(
                    f"{path}, line {statement.lineno}, launches {min(launched)} whenever the file is imported, "
                    'without Slicewise. Put the script\'s host code under `if __name__ == "__main__":`.'
                )


def _kernels_given(module: ast.Module) -> set[str]:
    """By the names that they were defined with."""
    nodes = list(ast.walk(module))
    original = {one.asname: one.name for one in nodes if isinstance(one, ast.alias)}
    given = [
        _last_name(one.args[0])
        for one in nodes
        if isinstance(one, ast.Call) and one.args and _last_name(one.func) in ("KernelPass", "SpanKernel")
    ]
    return {original.get(name, name) for name in given if name}


def _imported(module: ast.Module) -> set[str]:
    nodes = list(ast.walk(module))
    whole = {alias.name for one in nodes if isinstance(one, ast.Import) for alias in one.names}
    return whole | {one.module for one in nodes if isinstance(one, ast.ImportFrom) and one.module}


def _calls_and_launches(node: ast.AST) -> set[str]:
    """A launch is `kernel[grid, block](...)` or `kernel.forall(n)(...)`."""
    functions = [one.func for one in ast.walk(node) if isinstance(one, ast.Call)]
    kernels = [
        one.value
        for one in functions
        if isinstance(one, ast.Subscript) or (isinstance(one, ast.Attribute) and one.attr == "forall")
    ]
    return called(node) | {LAUNCHED + _last_name(one) for one in kernels}


def _last_name(node: ast.expr) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
