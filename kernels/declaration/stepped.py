"""What `Chains` and `Simulation` share: state, carried from step to step."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..errors import WorkloadError
from .parameters import INPUT_TYPES
from .workload import Bound, Given, Workload, check_function, check_names, given, given_count, packed

MOST_EMITS = 256


class Variable(NamedTuple):
    """One named part of the state."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class Stepped(Workload):
    """The arguments that both take.

    Args:
        state: A type, or `(type, shape)`, for each name, or a function from `p` to those. It starts as zeros.
        emits: The most records that one call of a function emits.
        check: A host function of `(s, p)`, with NumPy arrays. A state for which it is false is never committed.
    """

    state: Given[Mapping[str, Any]] = field(default_factory=dict)
    emits: int = 1
    check: Callable[[Any, Any], object] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given_count("emits", self.emits, None, MOST_EMITS)
        if self.check is not None:
            check_function("`check`", self.check, "s, p")

    def _variables(self, p: Any) -> dict[str, Variable]:
        declared = given("state", self.state, p)
        if not isinstance(declared, Mapping) or not declared:
            raise WorkloadError('`state` must name its parts, like {"x": float, "v": (np.float32, 3)}.')
        check_names("state variable", declared)
        return {name: _variable(name, entry) for name, entry in declared.items()}


@dataclass(frozen=True, eq=False)
class BoundStepped(Bound):
    """Lanes that each take `steps` steps. A simulation is one lane, whose state is all its arrays."""

    workload: Stepped  # pyright: ignore[reportIncompatibleVariableOverride]
    state: dict[str, Variable]  # of one lane. Names with a leading _ are Slicewise's own.
    lanes: int
    steps: int
    window: int  # The most lanes that a device holds at once.

    @property
    def state_bytes(self) -> int:
        return self.offsets()[1]

    def offsets(self) -> tuple[dict[str, int], int]:
        """Where each variable starts in the one allocation that holds them all, and its size."""
        return packed({name: self.window * variable.nbytes for name, variable in self.state.items()})


def _variable(name: str, entry: Any) -> Variable:
    try:
        kind, shape = entry if isinstance(entry, tuple) else (entry, ())
        dtype, extents = np.dtype(kind), tuple(np.atleast_1d(shape).tolist())
        if kind is not None and dtype in INPUT_TYPES and all(type(n) is int and n >= 1 for n in extents):
            return Variable(dtype, extents)
    except (TypeError, ValueError):
        pass
    raise WorkloadError(
        f"The state variable {name} is declared as {entry!r:.80}. Give a number type, such as float or "
        "np.int32, or a type and a shape of positive integers, such as (np.float32, (64, 64))."
    )
