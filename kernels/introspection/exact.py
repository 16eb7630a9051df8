"""A fingerprint for the cache of compiled code, which is stricter than that of a campaign's identity.

Compiled code also holds the files and lines of its messages, and all that it takes from installed packages. No store
has these digests, so they may change freely.
"""

import ast
import dis
import inspect
import io
import linecache
import struct
from contextlib import suppress
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ..errors import NoSource
from .canonical import definition_of, first_line
from .dispatcher_internals import decoration_of, is_numba_extended
from .fingerprint import Walk
from .ownership import is_library, is_ours
from .references import codes_in, references

# The shape of an array may be any expression, which is evaluated while compiling. These libraries read nothing but
# their arguments, except by the names that follow.
_PURE = {"builtins", "math", "cmath", "_operator", "functools", "_functools", "numpy", "numba", "numba_cuda"}
_IMPURE = {
    "open",
    "input",
    "hash",
    "id",
    "random",
    "get_num_threads",
    "get_current_device",
    "current_context",
}
_IMPURE |= {"load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "open_memmap"}


def exact_key(*roots: object) -> list[object] | None:
    """Of all that Numba could compile from these. None if some of that cannot be fingerprinted."""
    found = _ExactWalk(_exact_form, (roots,), {}).finish()
    return None if found.unknown or is_numba_extended() else [found.digests]


def _exact_form(function: FunctionType) -> str:
    """Its code, and the source from which it is transformed. A function that has none is compiled as it is."""
    form: list[object] = [_parts(code) for code in codes_in(function)]
    with suppress(NoSource):
        node, file = definition_of(function), function.__code__.co_filename
        form += [ast.dump(node, include_attributes=True)]
        form += linecache.getlines(file)[first_line(node) - 1 : node.end_lineno]
    return ascii(form)


def _parts(code: CodeType) -> tuple[object, ...]:
    constants = [
        sorted(map(ascii, one)) if isinstance(one, frozenset) else one
        for one in code.co_consts
        if not isinstance(one, CodeType)
    ]
    names = code.co_qualname, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    place = code.co_filename, code.co_firstlineno, code.co_linetable
    return code.co_code, code.co_exceptiontable, constants, names, arguments, place


def _may_read_more(value: Any) -> bool:
    """Whether this part of a library may read a file, the environment or the clock."""
    if isinstance(value, ModuleType):
        return is_library(value)
    code = value if isinstance(value, FunctionType | type) else type(value)
    if not callable(value) or decoration_of(value) or not is_library(code):
        return False
    owner = getattr(value, "__self__", value)
    module = getattr(value, "__module__", None) or type(owner).__module__
    names = {*module.split("."), getattr(value, "__name__", "")}
    return module.partition(".")[0] not in _PURE or bool(_IMPURE & names)


class _ExactWalk(Walk):
    def _owns(self, value: Any) -> bool:
        return True

    def _follows(self, function: FunctionType) -> bool:
        """One of Slicewise's own is known by its name, unless it was made for this workload."""
        return super()._follows(function) or (is_ours(function) and "<" in function.__code__.co_qualname)

    def _function(self, function: FunctionType) -> None:
        super()._function(function)
        name, builtins = self._names[function], function.__builtins__
        instructions = [one for code in codes_in(function) for one in dis.get_instructions(code)]
        if any(one.opname == "IMPORT_NAME" for one in instructions):
            self._unknown("a function that imports as it runs")
        loaded = {one.argval for one in instructions if one.opname == "LOAD_GLOBAL"}
        read = {(one,): builtins[one] for one in loaded & builtins.keys()}
        # Into libraries too, since a program may have set `math.pi`.
        for path, value in sorted((read | references(function, lambda _: False)).items()):
            self._note(name, (path, value))
            if _may_read_more(value):
                self._unknown(f"a function that uses {'.'.join(path)}")

    def _constant(self, value: Any) -> str:
        if isinstance(value, PurePath | io.IOBase):
            return self._unknown("a file")
        text = super()._constant(value)
        if isinstance(value, float | complex):  # The text of a NaN has no sign.
            return text + struct.pack("<2d", value.real, value.imag).hex()
        if isinstance(value, np.ndarray):
            return text + ascii((value.dtype, value.strides, value.flags.writeable))
        return text + type(value).__name__ if isinstance(value, np.generic) else text

    def _code(self, value: Any) -> str:
        text = super()._code(value)
        is_held = len(self._within) > 1  # By a default, a tuple or an object, so any use may be made of it.
        if (
            is_held
            and isinstance(value, FunctionType | BuiltinFunctionType | ModuleType)
            and _may_read_more(value)
        ):
            return self._unknown(f"a value that holds {text}")
        if isinstance(value, ModuleType) and not is_library(value) and text.partition(".")[0] != "slicewise":
            self._namespaces[text] = value  # An identity passes over all whose names begin as ours does.
        if told := decoration_of(value):
            return text + ascii((type(value), sorted(told.options.items())))
        if inspect.isroutine(value) or isinstance(value, type | np.ufunc):
            return text + ascii((getattr(value, "__module__", ""), getattr(value, "__qualname__", "")))
        return text

    def _object(self, value: Any) -> str:
        if not is_ours(type(value)) or not hasattr(value, "_exact_identity"):
            return super()._object(value)
        return value._exact_identity() or self._unknown("C++ that reads more than its own files")
