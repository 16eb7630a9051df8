"""The user's functions, from source to checked machine code: transformed, compiled, and then inspected."""

from contextlib import nullcontext, suppress
from typing import Any

from ...declaration.workload import Bound
from ...errors import Note, WorkloadError
from ...faults import Caution, CodeFault
from ..transforms.array_shapes import known_arguments
from ..transforms.transformer import Transformer
from .checks.inspection import inspect_types
from .diagnostics import explained
from .integers.checked_code import CheckedCode
from .target import Target


class UserCode:
    """Compiles the functions of one workload for one target, and gathers what may be wrong with them."""

    def __init__(self, target: Target, bound: Bound) -> None:
        self._target, self._bound = target, bound
        self._transformer = Transformer(target.platform)
        self._cautions: list[Caution] = []
        self.floats: set[int] = set()  # The widths of those that it computes with.
        self.dispatchers: dict[Any, Any] = {}  # By the function that was given.
        # A campaign that began in format 2 or before keeps Numba's integers, and with them its bits.
        self.integers = CheckedCode(target, bound.has_checks) if bound.first_format > 2 else None

    def compile(self, function: Any, argument_types: tuple[Any, ...]) -> Any:
        """Its last arguments are `s`, if it has one, then `p` and `out`."""
        try:
            return self._compile(self._transformer, function, argument_types)
        except WorkloadError:
            for transformer in self._transformer.alternatives(self._bound.first_format):
                with suppress(WorkloadError):
                    return self._compile(transformer, function, argument_types)
            raise

    def cautions(self) -> tuple[Caution, ...]:
        """Of lines that may run only on the CPU."""
        return tuple(one for one in dict.fromkeys(self._cautions) if not one.kind)

    def faults(self) -> tuple[CodeFault, ...]:
        return tuple(one.fault() for one in dict.fromkeys(self._cautions) if one.kind)

    def notes(self) -> tuple[Note, ...]:
        return tuple(self._target.notes())

    def _compile(self, transformer: Transformer, function: Any, argument_types: tuple[Any, ...]) -> Any:
        target = self._target
        known = known_arguments(self._bound, len(argument_types))
        with explained(self._bound, function), self.integers.watching() if self.integers else nullcontext():
            self.dispatchers[function] = target.translate(transformer.transform(function, known))
            compiled = target.compile(self.dispatchers[function], argument_types)
        floats, cautions = inspect_types(target, transformer.functions, not self.integers)
        self.floats |= floats
        self._cautions += transformer.cautions + cautions
        return compiled
