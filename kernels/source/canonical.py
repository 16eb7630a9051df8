"""Forms of code and of arrays in which comments, docstrings, annotations, formatting and paths leave no trace."""

import ast
import dis
import hashlib
import inspect
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ..errors import NoSource
from .references import codes_in

_IGNORED = {"annotation", "ctx", "decorator_list", "kind", "returns", "type_comment", "type_params"}

# A function's source is read once, so that what is compiled is what was fingerprinted, whatever is edited meanwhile.
_definitions: WeakKeyDictionary[FunctionType, list[ast.AST]] = WeakKeyDictionary()


def array_digest(array: NDArray[Any]) -> str:
    content = digest_bytes(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return f"{array.dtype}{list(array.shape)} {content}"


def digest_of(value: object) -> str:
    return digest_bytes(ascii(value).encode())


def digest_bytes(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def definitions(function: FunctionType) -> list[ast.AST]:
    """The syntax trees with the function's name and line: several only for lambdas. Change only a copy."""
    code = function.__code__
    if function not in _definitions:
        try:
            lines, _ = inspect.findsource(code)
        except OSError:
            raise NoSource(
                f"The source of {function.__name__} cannot be found. Put it in a .py file, or in a notebook's cell."
            ) from None
        _definitions[function] = [
            node
            for node in _functions_in("".join(lines))
            if getattr(node, "name", "<lambda>") == code.co_name
            and min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            == code.co_firstlineno
        ]
    return _definitions[function]


@lru_cache(32)
def _functions_in(source: str) -> list[ast.FunctionDef | ast.Lambda]:
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef | ast.Lambda)]


def definition_of(function: FunctionType) -> Any:
    spans = {(line, start) for line, _, start, end in function.__code__.co_positions() if end}
    found: list[Any] = definitions(function)
    if len(found) > 1:  # A lambda that holds another sees that one begin, but not its body.
        found = [node for node in found if (node.body.lineno, node.body.col_offset) in spans]
    if len(found) != 1:
        raise NoSource(f"The source of {function.__name__} cannot be found in its file.")
    return found[0]


def canonical(node: Any) -> str:
    """Like `ast.dump`, which differs from one Python to the next."""
    if isinstance(node, list):
        said = [n for n in node if not (isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant))]
        return f"[{','.join(map(canonical, said))}]"
    if isinstance(node, ast.AnnAssign) and node.value:
        return canonical(ast.Assign([node.target], node.value))
    if isinstance(node, ast.AST):
        fields = [(name, getattr(node, name, None)) for name in sorted(set(node._fields) - _IGNORED)]
        inside = ",".join(f"{name}={canonical(value)}" for name, value in fields if value not in (None, []))
        return f"{type(node).__name__}({inside})"
    return ascii(node)


def source_form(function: FunctionType) -> str:
    """The same in every version of Python."""
    node = definition_of(function)
    decorators = [
        one for inner in ast.walk(node) if inner is not node for one in getattr(inner, "decorator_list", ())
    ]
    return canonical(node) + "".join(map(canonical, decorators))


def running_form(function: FunctionType) -> str:
    """What this process would run, even if the file has been edited since it was imported."""
    return ascii(
        [
            (one.opname, "code" if isinstance(one.argval, CodeType) else one.argval)
            for code in codes_in(function)
            for one in dis.get_instructions(code)
        ]
    )
