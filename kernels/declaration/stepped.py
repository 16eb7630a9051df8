"""What `Chains` and `Simulation` share: state, carried from step to step."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.format import dtype_to_descr

from ..errors import WorkloadError
from ..language.state import Variable
from .parameters import INPUT_TYPES
from .validation import check_function, check_names, given, given_count
from .workload import Bound, Given, Workload

MOST_EMITS = 256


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
        declared = self._declared_state(p)
        if arrays := [name for name, entry in declared.items() if isinstance(entry, np.ndarray)]:
            raise WorkloadError(
                f"The state variable {arrays[0]} is an array, which only a Simulation with CUDA kernels takes. "
                "Here, declare its type and shape, and fill it in a Simulation's `start` or as a lane begins."
            )
        return {name: variable_of(name, entry) for name, entry in declared.items()}

    def _declared_state(self, p: Any, may_be_empty: bool = False) -> Mapping[str, Any]:
        declared = given("state", self.state, p)
        if not isinstance(declared, Mapping) or not (declared or may_be_empty):
            raise WorkloadError('`state` must name its parts, like {"x": float, "v": (np.float32, 3)}.')
        check_names("state variable", declared)
        return declared


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundStepped(Bound):
    """Lanes that each take `length` steps. A simulation is one lane, whose state is all its arrays."""

    def axes(self) -> list[tuple[int, int, int]]:
        return [(0, 1, self.length), (0, 1, self.lanes)]

    def stepping(self) -> dict[str, Any]:
        others = {name: one for name, one in self.state.items() if one.dtype not in INPUT_TYPES}
        state = {name: (dtype.name, shape) for name, (dtype, shape) in self.state.items()}
        state |= {name: ("uint8", (*shape, dtype.itemsize)) for name, (dtype, shape) in others.items()}
        return {
            "lanes": self.lanes,
            "steps": self.length,
            "state": state,
            "open_ended": self.open_ended,
            "element_types": tuple((name, repr(dtype_to_descr(one.dtype))) for name, one in others.items()),
        }

    def label(self, index: int) -> int:
        return index


def variable_of(name: str, entry: Any, may_be_struct: bool = False) -> Variable:
    try:
        kind, shape = entry if isinstance(entry, tuple) else (entry, ())
        dtype, extents = np.dtype(kind), tuple(np.atleast_1d(shape).tolist())
        is_struct = (dtype.kind == "V" or dtype == np.float16) and dtype.itemsize and not dtype.hasobject
        is_allowed = dtype in INPUT_TYPES or (
            may_be_struct and is_struct and dtype.isnative and not dtype.shape
        )
        if kind is not None and is_allowed and all(type(n) is int and n >= 1 for n in extents):
            return Variable(dtype, extents)
        hint = (
            " Only a Simulation with CUDA kernels takes this type." if is_struct and not may_be_struct else ""
        )
    except (TypeError, ValueError):
        hint = ""
    raise WorkloadError(
        f"The state variable {name} is declared as {entry!r:.80}. Give a number type, such as float or "
        f"np.int32, or a type and a shape of positive integers, such as (np.float32, (64, 64)).{hint}"
    )
