"""The arrays that a user's kernel works on may also be of structs, of other types of C++, or start as given."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..declaration.stepped import variable_of
from ..errors import WorkloadError
from ..language.state import Variable
from .declaration import KernelReference

# NumPy's other names mean something else in C, as "float" and "int" do.
_NUMPY_NAMES = {name for name in np.sctypeDict if name[-1].isdigit()} | {"bool", *"?bBhHiIqQefdFD"}


def variables_of(
    declared: Mapping[str, Any], kernels: Sequence[KernelReference], common: Mapping[str, Any]
) -> tuple[dict[str, Variable], dict[str, NDArray[Any]]]:
    """With the arrays that some start as. A type of C++ becomes its bytes, as a last axis."""
    variables, initial = {}, {}
    for name, entry in declared.items():
        if isinstance(entry, np.ndarray):
            initial[name] = np.ascontiguousarray(entry, entry.dtype.newbyteorder("="))
            entry = initial[name].dtype, initial[name].shape
        elif isinstance(entry, tuple) and len(entry) == 2 and _is_of_c(entry[0]):
            entry = np.uint8, (*np.atleast_1d(entry[1]).tolist(), _size_of(entry[0], kernels, common))
        variables[name] = variable_of(name, entry, may_be_struct=True)
    return variables, initial


def _is_of_c(kind: object) -> bool:
    if not isinstance(kind, str) or kind in _NUMPY_NAMES or re.fullmatch(r"[<=]?[a-zA-Z]\d+", kind):
        return False
    if kind in np.sctypeDict:
        raise WorkloadError(
            f'"{kind}" may mean one type in C and another in NumPy. Write such as np.float32.'
        )
    return True


def _size_of(name: str, kernels: Sequence[KernelReference], common: Mapping[str, Any]) -> int:
    """A workload is first bound before its store is asked, so a source that only format 2 takes must pass here."""
    from ..cpp.compiling import size_of

    problems = []
    formats, p = (common["first_format"], 2), common["p"]
    for program in dict.fromkeys(one._program(p, n)[0] for n in formats for one in reversed(kernels)):
        try:
            if program and not program.name.lower().endswith(".ptx"):
                return size_of(program, name)
        except WorkloadError as error:
            problems.append(error)
    raise (
        problems[0]
        if problems
        else WorkloadError(f"An array has the type {name}, and no kernel is in CUDA C++.")
    )
