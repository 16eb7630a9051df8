"""The user's functions, from source to checked machine code: transformed, compiled, and then inspected."""

from contextlib import suppress
from typing import Any

from ...declaration.workload import Bound
from ...errors import Note, WorkloadError
from ...faults import Caution, CodeFault
from ..transforms.array_shapes import known_arguments
from ..transforms.transformer import Transformer
from .checks.inspection import inspect_types
from .checks.unchecked import unchecked_uses
from .diagnostics import explained
from .integers.checked_code import CheckedCode
from .target import Target


class UserCode:
    """Compiles the functions of one workload for one target, and gathers what may be wrong with them."""

    def __init__(self, target: Target, bound: Bound) -> None:
        self._target, self._bound = target, bound
        self._transformer = Transformer(target.platform, bound.first_format)
        self._cautions: list[Caution] = []
        self.floats: set[int] = set()  # The widths of those that it computes with.
        self.integers = CheckedCode(target, bound, self._transformer.transform)

    def compile(self, function: Any, argument_types: tuple[Any, ...]) -> Any:
        """Its last arguments are `s`, if it has one, then `p` and `out`."""
        try:
            return self._compile(self._transformer, function, argument_types)
        except WorkloadError:
            for transformer in self._transformer.alternatives():
                with suppress(WorkloadError):
                    return self._compile(transformer, function, argument_types)
            raise

    def cautions(self) -> tuple[Caution, ...]:
        """Of lines that may run only on the CPU."""
        return tuple(one for one in dict.fromkeys(self._cautions) if not one.kind)

    def faults(self) -> tuple[CodeFault, ...]:
        unchecked = [one for code in self.integers.checked_forms() for one in unchecked_uses(code)]
        return tuple(one.fault() for one in dict.fromkeys(self._cautions + unchecked) if one.kind)

    def notes(self) -> tuple[Note, ...]:
        return tuple(self._target.notes())

    def _compile(self, transformer: Transformer, function: Any, argument_types: tuple[Any, ...]) -> Any:
        target = self._target
        known = known_arguments(self._bound, len(argument_types))
        with explained(self._bound, function), self.integers.watching():
            compiled = target.compile(
                target.translate(transformer.transform(function, known)), argument_types
            )
        forms = self.integers.typed_forms(transformer.functions)
        floats, cautions = inspect_types(forms, target.platform, self.integers.has_pythons_integers)
        self.floats |= floats
        self._cautions += transformer.cautions + cautions
        return compiled
