"""A script that defines a workload and also starts its campaign, with no main guard.

Workers and later runs load that file too. They must not start the campaign again, nor repeat whatever else the
script does, such as clearing a folder. So of such a file they run only what its workloads depend on.
"""

import ast
import re
from collections.abc import Callable, Collection, Mapping

from ..errors import WorkloadError

DELETES = "<deletes>"
_DELETING = re.compile(r"(.*\.)?(rmtree|unlink|rmdir|removedirs)|os\.(remove|rename|replace)|shutil\.move")
_COMMAND_LINE = {"argv", "parse_args", "parse_known_args"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)

Finder = Callable[[ast.AST], set[str]]


def workload_part(module: ast.Module, classes: Collection[str]) -> ast.Module:
    """`classes` names those that make a workload. A file that starts no campaign is left whole."""
    defined, starting = _definitions(module), _starting(module)
    declaring = [one for one in _calling(module, "kernels", *classes) if one not in starting]
    end = next((one for one in starting if declaring and one.lineno > declaring[-1].lineno), None)
    if not end:
        return module

    before = [one for one in module.body[: module.body.index(end)] if one not in starting]
    before = [one for one in before if not (_acts(one) and _only_deletes(one, defined))]
    variables = {name for one in before if _acts(one) for name in _names(one, ast.Store)}
    kept = {one for one in before if any(isinstance(node, _IMPORTS) for node in ast.walk(one))}
    kept |= {one for one in before if one in declaring or not _acts(one)}
    needed, found = {"sys"}, [*declaring, *(_heading(one) for one in kept)]  # Imports may need sys.path.
    while found:
        needed.update(*(_reached(one, _names, defined) & variables for one in found))
        found = [one for one in before if one not in kept and _reached(one, _names, defined) & needed]
        kept.update(found)
    if risky := [one for one in kept if _acts(one) and _reached(one, _deleting_calls, defined) & {DELETES}]:
        raise WorkloadError(
            f"Line {min(one.lineno for one in risky)} may delete files, and each worker would run it again. Put it, "
            'and the start of the campaign, under `if __name__ == "__main__":`.'
        )
    return ast.Module([one for one in before if one in kept], [])


def defines(module: ast.Module, name: str, classes: Collection[str]) -> bool:
    """Whether loading the script assigns the name, without the command line that only this process has."""
    part = workload_part(module, classes)
    acting, defined = [one for one in part.body if _acts(one)], _definitions(module)
    return (
        any(name in _names(one, ast.Store) for one in acting)
        and not set(_starting(module)) & set(acting)
        and not any(_reached(one, _names_and_attributes, defined) & _COMMAND_LINE for one in acting)
    )


def _definitions(module: ast.Module) -> dict[str, ast.AST]:
    return {one.name: one for one in module.body if isinstance(one, _DEFINITIONS)}


def _starting(module: ast.Module) -> list[ast.stmt]:
    found = _calling(module, "flows", "campaign", "queue") + _calling(
        module, "tasks", "checkpoints", "create"
    )
    return sorted(found, key=module.body.index)


def _calling(module: ast.Module, package: str, *names: str) -> list[ast.stmt]:
    local, defined = _imported_as(module, package, names), _definitions(module)
    return [one for one in module.body if _acts(one) and _reached(one, _called, defined) & local]


def _only_deletes(statement: ast.stmt, defined: Mapping[str, ast.AST]) -> bool:
    """Such as `rmtree(store)`, also under an `if` or in a function of its own. No workload depends on that."""
    if isinstance(statement, ast.If | ast.For | ast.With | ast.Try):
        return all(
            _only_deletes(one, defined) for one in (*statement.body, *getattr(statement, "orelse", ()))
        )
    if not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)):
        return False
    others = dict(defined)
    if function := others.pop(name := ast.unparse(statement.value.func), None):
        return all(_only_deletes(one, others) for one in getattr(function, "body", ()))
    return bool(_DELETING.fullmatch(name))


def _deleting_calls(node: ast.AST) -> set[str]:
    """The functions that it calls by name, and `DELETES` if it deletes."""
    calls = (ast.unparse(one.func) for one in ast.walk(node) if isinstance(one, ast.Call))
    return _called(node) | {DELETES for name in calls if _DELETING.fullmatch(name)}


def _acts(statement: ast.stmt) -> bool:
    """Whether it does anything when the file is imported."""
    is_guard = isinstance(statement, ast.If) and "__name__" in _names(statement.test)
    return not (is_guard or isinstance(statement, _DEFINITIONS))


def _heading(statement: ast.stmt) -> ast.AST:
    """What runs where it stands. A function's body does not."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
        return ast.Lambda(statement.args, ast.Tuple([*statement.decorator_list], ast.Load()))
    return statement


def _imported_as(module: ast.Module, package: str, names: tuple[str, ...]) -> set[str]:
    return {
        alias.asname or name
        for node in ast.walk(module)
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(f"slicewise.{package}")
        for alias in node.names
        for name in names
        if alias.name in (name, "*")
    }


def _reached(node: ast.AST, find: Finder, defined: Mapping[str, ast.AST]) -> set[str]:
    """The names found in it, and in the file's functions and classes of those names, and so on."""
    found, new = set[str](), find(node)
    while new:
        found |= new
        new = {name for known in new & defined.keys() for name in find(defined[known])} - found
    return found


def _names(node: ast.AST, context: type = ast.expr_context) -> set[str]:
    return {one.id for one in ast.walk(node) if isinstance(one, ast.Name) and isinstance(one.ctx, context)}


def _names_and_attributes(node: ast.AST) -> set[str]:
    return _names(node) | {one.attr for one in ast.walk(node) if isinstance(one, ast.Attribute)}


def _called(node: ast.AST) -> set[str]:
    calls = (one.func for one in ast.walk(node) if isinstance(one, ast.Call))
    return {function.id for function in calls if isinstance(function, ast.Name)}
