"""What the state may be besides, where there are kernel passes: structs, other types of C++, and given arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....errors import WorkloadError
from ....user_kernels.declaration import KernelPass


def initial_arrays(declared: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    found = {name: entry for name, entry in declared.items() if isinstance(entry, np.ndarray)}
    return {name: np.ascontiguousarray(one, one.dtype.newbyteorder("=")) for name, one in found.items()}


def as_types_and_shapes(declared: Mapping[str, Any], passes: Sequence[KernelPass], p: Any) -> dict[str, Any]:
    """A type of C++ becomes its bytes, as a last axis."""
    entries = dict(declared) | {
        name: (one.dtype, one.shape) for name, one in initial_arrays(declared).items()
    }
    for name, entry in entries.items():
        if (
            isinstance(entry, tuple)
            and len(entry) == 2
            and isinstance(entry[0], str)
            and entry[0] not in _NUMPY_NAMES
        ):
            entries[name] = np.uint8, (*np.atleast_1d(entry[1]).tolist(), _size_of(entry[0], passes, p))
    return entries


# The others mean one thing in C and another in NumPy, as `float` and `int` do, or are codes such as "f4".
_NUMPY_NAMES = {name for name in np.sctypeDict if name[-1].isdigit()} | {"bool"}


def _size_of(name: str, passes: Sequence[KernelPass], p: Any) -> int:
    from ....cuda_c.compiling import size_of

    if name in np.sctypeDict:
        raise WorkloadError(
            f'"{name}" may mean one type in C and another in NumPy. Write such as np.float32.'
        )
    problem = WorkloadError(f"The state has the type {name}, and no pass is in CUDA C++.")
    for program in dict.fromkeys(one.program(p)[0] for one in reversed(passes)):
        try:
            if program and not program.name.lower().endswith(".ptx"):
                return size_of(program, name)
        except WorkloadError as error:
            problem = error
    raise problem
