"""The fingerprint that stores of format 1 hold. It must never change, though it misses some edits.

It is only compared with such a store, which then takes the present fingerprint.
"""

import enum
import sys
from types import ModuleType
from typing import Any

import numpy as np

from .canonical import array_digest, canonical, definitions, digest_bytes
from .references import plain_function, references, users_functions

_LIBRARIES = sys.stdlib_module_names | {"numpy", "numba", "numba_cuda", "scipy", "cuda", "cupy", "cupyx"}


def fingerprint_1(*roots: object) -> dict[str, str]:
    functions = users_functions(*roots, is_library=_is_library)
    entries: dict[str, str] = {}

    def note(name: str, text: str) -> None:
        entries[name] = digest_bytes((entries.get(name, "") + text).encode())

    for function in functions:
        defaults = (function.__defaults__, *sorted((function.__kwdefaults__ or {}).items()))
        note(function.__name__, canonical(definitions(function)) + _constant(defaults))
        for path, value in sorted(references(function, _is_library).items()):
            # Noted under the caller: which function a name stands for is part of the caller's code.
            is_code = callable(value) or isinstance(value, ModuleType)
            note(function.__name__ if is_code else ".".join(path), _constant(value))
    return entries


def _constant(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        return array_digest(np.asarray(value))
    if isinstance(value, tuple):
        return f"{getattr(value, '_fields', '')}({','.join(map(_constant, value))})"
    if isinstance(value, enum.Enum):
        return _constant((value.name, value.value))
    if isinstance(value, enum.EnumType):
        return _constant(tuple(value))
    if isinstance(value, bool | int | float | complex | str | bytes | np.dtype | None):
        return ascii(value)
    if isinstance(source := getattr(value, "code", None), str):  # CuPy's RawKernel and RawModule.
        return source
    name = getattr(plain_function(value, _is_library) or value, "__name__", type(value).__name__)
    return f"{name}{getattr(value, '_fields', '')}"


def _is_library(value: Any) -> bool:
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__
    return (name or "").partition(".")[0] in _LIBRARIES
