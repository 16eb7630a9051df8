"""Where a release that wrote format 1 may have computed something else than the Python says."""

import ast
from collections.abc import Iterator
from contextlib import suppress

from ...errors import WorkloadError
from ...introspection.dispatcher_internals import decoration_of
from ...introspection.references import references, users_functions
from .definition import read
from .syntax import assignments, within


def ignored_in_format_1(*roots: object) -> Iterator[str]:
    for function in users_functions(*roots):
        for told in map(decoration_of, references(function).values()):
            if told and not told.is_ufunc and (told.signatures or told.locals):
                yield f"the types declared for {told.function.__name__}"
        with suppress(WorkloadError):
            definition = read(function)
            inner = {node.name for node in within(definition.body) if isinstance(node, ast.FunctionDef)}
            inner |= {
                n
                for n, values in assignments(definition.body).items()
                if any(isinstance(v, ast.Lambda) for v in values)
            }
            for node in within(definition.body):
                if isinstance(node, ast.Call) and node.keywords and getattr(node.func, "id", "") in inner:
                    yield f"the keywords in a call of {ast.unparse(node.func)}"
