"""Where a release that wrote format 1 may have computed something else than the Python says."""

import ast
from collections.abc import Iterator
from contextlib import suppress

from ..errors import WorkloadError
from ..source.dispatcher_internals import decoration_of
from ..source.references import references, users_functions
from .definition import read
from .syntax import within


def ignored_in_format_1(*roots: object) -> Iterator[str]:
    for function in users_functions(*roots):
        for told in map(decoration_of, references(function).values()):
            if told and not told.is_ufunc and (told.signatures or told.locals):
                yield f"the types declared for {told.function.__name__}"
        with suppress(WorkloadError):
            definition = read(function)
            calls = (node for node in within(definition.body) if isinstance(node, ast.Call) and node.keywords)
            for name in (getattr(call.func, "id", "") for call in calls):
                yield from [f"the keywords in a call of {name}"] if name in definition.variables else []
