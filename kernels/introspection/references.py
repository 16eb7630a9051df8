"""What a function reaches by name: its helpers and its constants.

Compiling a workload and fingerprinting it both follow `references`, so they cannot disagree.
"""

import dis
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .ownership import is_library, is_ours

DottedName = tuple[str, ...]


IsLibrary = Callable[[Any], bool]  # Of a function or a module.


def plain_function(value: object, is_library: IsLibrary = is_library) -> FunctionType | None:
    """The Python function to compile for `value`, or None if Numba must know it already."""
    function = getattr(value, "py_func", value) if callable(value) else None  # See through @njit.
    if isinstance(function, FunctionType) and not is_library(function):
        return function
    return None


def references(function: FunctionType, is_library: IsLibrary = is_library) -> dict[DottedName, Any]:
    """The globals and enclosed variables it reads. `helpers.f` is the path `("helpers", "f")`."""
    enclosed = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    found = {}
    for is_global, name, attributes in _reads(function.__code__):
        if name not in (function.__globals__ if is_global else enclosed):
            continue
        path, value = (name,), function.__globals__[name] if is_global else enclosed[name].cell_contents
        for attribute in attributes:
            if not isinstance(value, ModuleType) or is_library(value) or not hasattr(value, attribute):
                break
            path, value = (*path, attribute), getattr(value, attribute)
        found[path] = value
    return found


def users_functions(*roots: object, is_library: IsLibrary = is_library) -> list[FunctionType]:
    """`roots` and every function of the user's that they reach, each once, in a stable order."""
    found: list[FunctionType] = []
    waiting = list(roots)
    while waiting:
        function = plain_function(waiting.pop(0), is_library)
        if function and function not in found and not is_ours(function):
            found.append(function)
            waiting += _values_used(function, is_library)
    return found


def reaches(root: object, wanted: object) -> bool:
    return any(value is wanted for function in users_functions(root) for value in _values_used(function))


def attributes_read(root: object) -> set[str]:
    """Every name that the user's code under `root` could read as an attribute, and perhaps others."""
    return {
        name for function in users_functions(root) for code in codes_in(function) for name in code.co_names
    }


def codes_in(function: FunctionType) -> list[CodeType]:
    """Its own, and those of the functions and comprehensions within it."""
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return codes


def _values_used(function: FunctionType, is_library: IsLibrary = is_library) -> list[Any]:
    named = [value for _, value in sorted(references(function, is_library).items())]
    return [*named, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]


def _reads(code: CodeType) -> Iterator[tuple[bool, str, list[str]]]:
    instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    for position, instruction in enumerate(instructions):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            attributes = []
            for following in instructions[position + 1 :]:
                if following.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
                    break
                attributes.append(following.argval)
            yield instruction.opname == "LOAD_GLOBAL", instruction.argval, attributes
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _reads(constant)
