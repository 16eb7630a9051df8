"""Honours what a helper's Numba decorator was told. The helper itself is compiled afresh for each back end."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import WorkloadError
from ...faults import Caution, FaultKind
from ...introspection.dispatcher_internals import Decoration, best_signature
from .definition import Definition
from .stand_ins import widened
from .syntax import Block, assign, blocks, copied, item, load, names, placed_at

_IGNORED = {
    ("error_model", "python"): "a float divided by zero does not raise in a kernel",
    ("debug", True): "a float divided by zero does not raise in a kernel",
}


@dataclass(frozen=True, eq=False)
class ChosenByType:
    """Stands for a helper with several signatures."""

    decoration: Decoration
    variants: list[Any]  # The helper as it is for each signature.

    def variant(self, *given: Any) -> Any:
        """The one for arguments of these types."""
        cases = [_with_arrays_as_given(signature, given) for signature in self.decoration.signatures]
        if not (best := best_signature([case for case in cases if case], given)):
            name = self.decoration.function.__name__
            raise WorkloadError(f"No signature of {name} takes ({', '.join(map(str, given))}).")
        return self.variants[cases.index(best)]

    def choose(self, *given: Any) -> Any:
        """The same, as a function of `*arguments`."""
        helper = self.variant(*given)

        def call(*arguments: Any) -> Any:
            return helper(*arguments)

        call.__module__ = helper.__module__  # So that its integers are checked, as the user's are.
        return call


def _with_arrays_as_given(signature: Any, given: tuple[Any, ...]) -> Any:
    """Inputs are read-only, and few signatures say so."""
    arguments = list(signature.args)
    for n, (declared, actual) in enumerate(zip(signature.args, given, strict=False)):
        if hasattr(declared, "layout"):
            if (declared.dtype, declared.ndim) != (
                getattr(actual, "dtype", None),
                getattr(actual, "ndim", None),
            ):
                return None
            arguments[n] = actual
    return signature.replace(args=tuple(arguments))


def ignored_options(decoration: Decoration) -> Iterator[Caution]:
    """Others, such as `fastmath`, `parallel` and `cache`, only permit what need not be done."""
    code = decoration.function.__code__
    for (name, value), why in _IGNORED.items():
        if decoration.options.get(name) == value:
            cause = f"{name}={value!r} has no effect, since {why}. Remove it, test for that, and `raise`."
            yield Caution(code.co_filename, code.co_firstlineno, cause, FaultKind.IGNORED_OPTION)


def ignored_types(decoration: Decoration) -> Caution:
    code = decoration.function.__code__
    cause = (
        f"The types declared for {code.co_name} are ignored, since the workload does not compile with them. Most "
        "likely a uint64 would meet a signed integer. Convert that one with np.uint64(...)."
    )
    return Caution(code.co_filename, code.co_firstlineno, cause, FaultKind.IGNORED_OPTION)


def convert_as_declared(definition: Definition, decoration: Decoration, signature: Any) -> None:
    def conversions(statement: ast.AST, types: dict[str, Any]) -> Block:
        found = {name: _converted(definition, load(name), one) for name, one in types.items()}
        return placed_at(
            statement, [assign(n, value) for n, value in found.items() if not isinstance(value, ast.Name)]
        )

    for block in blocks(definition.body):
        for statement in list(block):
            if isinstance(statement, ast.Return) and statement.value and signature:
                result = definition.fresh("_result")
                block.insert(
                    block.index(statement), ast.copy_location(assign(result, statement.value), statement)
                )
                statement.value = _converted(definition, load(result), signature.return_type)
            target = getattr(statement, "target", None)
            targets = [target] if target else getattr(statement, "targets", [])
            assigned = names(targets, ast.Store) if getattr(statement, "value", True) else set()
            after = conversions(statement, {n: one for n, one in decoration.locals.items() if n in assigned})
            if isinstance(statement, ast.For):
                statement.body[:0] = after
            else:
                index = block.index(statement) + 1
                block[index:index] = after
    declared = dict(zip(definition.parameters, signature.args if signature else (), strict=False))
    declared |= {name: one for name, one in decoration.locals.items() if name in definition.parameters}
    definition.body[:0] = conversions(definition.body[0], declared)


def _converted(definition: Definition, value: ast.expr, numba_type: Any) -> ast.expr:
    """Numbers, and tuples of them. Anything else stays as it is."""
    if str(numba_type) == "int64":  # That is how Numba spells `int`, so it is no request to wrap.
        return definition.call(widened, definition.refer(np.int64), value)
    if type(numba_type).__name__ in ("Boolean", "Integer", "Float", "Complex"):
        return definition.call(np.dtype(numba_type.name).type, value)
    if type(numba_type).__name__ in ("Tuple", "UniTuple"):
        members = [_converted(definition, item(copied(value), n), one) for n, one in enumerate(numba_type)]
        return ast.Tuple(members, ast.Load())
    return value
