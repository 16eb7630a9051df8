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

from ..errors import NoSource, WorkloadError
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
            _definitions[function] = _on_its_line("".join(lines), code)
        except OSError:
            raise NoSource(
                f"The source of {function.__name__} cannot be found. Put it in a .py file, or in a notebook's cell."
            ) from None
        except (SyntaxError, ValueError) as error:  # The latter for a NUL, in early releases of 3.11.
            raise WorkloadError(
                f"{code.co_filename} was edited after it was imported, and is no longer Python: {error}."
            ) from None
    return _definitions[function]


def definition_of(function: FunctionType) -> Any:
    if not (node := _chosen(definitions(function), function.__code__)):
        raise NoSource(f"The source of {function.__name__} cannot be found in its file.")
    return node


def definition_in(source: str, code: CodeType) -> Any:
    """None if it is not there."""
    try:
        return _chosen(_on_its_line(source, code), code)
    except SyntaxError:
        return None


def first_line(node: Any) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def _on_its_line(source: str, code: CodeType) -> list[ast.AST]:
    return [
        node
        for node in _functions_in(source)
        if getattr(node, "name", "<lambda>") == code.co_name and first_line(node) == code.co_firstlineno
    ]


@lru_cache(32)
def _functions_in(source: str) -> list[ast.FunctionDef | ast.Lambda]:
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef | ast.Lambda)]


def _chosen(found: list[Any], code: CodeType) -> Any:
    """Of the lambdas on one line, the innermost in whose body some of the instructions lie.

    Python 3.12.3 gives no column to the return of a constant. Such a lambda is known by what it compiles to.
    """
    if len(found) < 2:
        return found[0] if found else None
    spans = [((line, start), (last, end)) for line, last, start, end in code.co_positions() if end]
    for node in reversed(found):  # `ast.walk` comes to inner ones later.
        body = node.body
        begins, ends = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        if any(begins <= start and end <= ends for start, end in spans):
            return node
    return next((node for node in found if _instructions(_compiled(node)) == _instructions(code)), None)


def _compiled(node: ast.Lambda) -> CodeType:
    constants = compile(ast.Expression(node), "<lambda>", "eval").co_consts
    return [one for one in constants if isinstance(one, CodeType)][-1]  # Any before it are in its defaults.


def _instructions(code: CodeType) -> str:
    return ascii([code.co_varnames, *((one.opname, one.argval) for one in dis.get_instructions(code))])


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


def source_form_2(function: FunctionType) -> str:
    """As in stores of format 2. It told lambdas apart only by an instruction at the very start of the body."""
    body, positions = definition_of(function).body, function.__code__.co_positions()
    starts = {(line, start) for line, _, start, end in positions if end}
    if len(definitions(function)) > 1 and (body.lineno, body.col_offset) not in starts:
        raise NoSource(f"The source of {function.__name__} cannot be found in its file.")
    return source_form(function)


def running_form(function: FunctionType) -> str:
    """What this process would run, even if the file has been edited since it was imported."""
    return ascii(
        [
            (one.opname, "code" if isinstance(one.argval, CodeType) else one.argval)
            for code in codes_in(function)
            for one in dis.get_instructions(code)
        ]
    )
