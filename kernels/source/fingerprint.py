"""A canonical form of the user's kernel code, by which a changed workload is recognised.

Comments, docstrings, annotations, formatting, paths and the Python version leave no trace in it.
"""

import ast
import enum
import hashlib
import inspect
import linecache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import WorkloadError
from .references import plain_function, references, users_functions

_IGNORED = {"annotation", "ctx", "decorator_list", "kind", "returns", "type_comment", "type_params"}


def fingerprint(*roots: object) -> dict[str, str]:
    """A digest for each function and constant that `roots` reach, so that a change has a name."""
    functions = users_functions(*roots)
    entries: dict[str, str] = {}

    def note(name: str, text: str) -> None:
        entries[name] = _digest((entries.get(name, "") + text).encode())

    for function in functions:
        defaults = (function.__defaults__, *sorted((function.__kwdefaults__ or {}).items()))
        note(function.__name__, _canonical(definitions(function)) + _constant(defaults))
        for path, value in sorted(references(function).items()):
            # Noted under the caller: which function a name stands for is part of the caller's code.
            is_code = callable(value) or isinstance(value, ModuleType)
            note(function.__name__ if is_code else ".".join(path), _constant(value))
    return entries


def sources(*roots: object) -> dict[str, str]:
    """The text of each file that holds some of the code, by its name."""
    files = dict.fromkeys(function.__code__.co_filename for function in users_functions(*roots))
    return {f"{n}-{Path(file).name}": "".join(linecache.getlines(file)) for n, file in enumerate(files)}


def array_digest(array: NDArray[Any]) -> str:
    content = _digest(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return f"{array.dtype}{list(array.shape)} {content}"


def digest_of(value: object) -> str:
    return _digest(ascii(value).encode())


def _digest(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def definitions(function: FunctionType) -> list[ast.AST]:
    code = function.__code__
    try:
        lines, _ = inspect.findsource(code)
    except OSError:
        raise WorkloadError(
            f"The source of {function.__name__} cannot be found. Put it in a .py file."
        ) from None
    return [
        node
        for node in ast.walk(ast.parse("".join(lines)))
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == code.co_name
        and min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) == code.co_firstlineno
    ]


def _canonical(node: Any) -> str:
    """Like `ast.dump`, which differs from one Python to the next."""
    if isinstance(node, list):
        said = [n for n in node if not (isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant))]
        return f"[{','.join(map(_canonical, said))}]"
    if isinstance(node, ast.AnnAssign) and node.value:
        return _canonical(ast.Assign([node.target], node.value))
    if isinstance(node, ast.AST):
        fields = [(name, getattr(node, name, None)) for name in sorted(set(node._fields) - _IGNORED)]
        inside = ",".join(f"{name}={_canonical(value)}" for name, value in fields if value not in (None, []))
        return f"{type(node).__name__}({inside})"
    return ascii(node)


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
    name = getattr(plain_function(value) or value, "__name__", type(value).__name__)
    return f"{name}{getattr(value, '_fields', '')}"
