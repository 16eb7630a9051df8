"""Tells the user, by their own line, why their code does not compile or would mislead them."""

import dis
import operator
import re
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType
from typing import Any

from numba import types
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.errors import TypingError

from ..declaration.workload import Bound
from ..errors import REMADE, WorkloadError, error_at, suggest
from ..source.references import users_functions
from .target import Target

_OURS = re.compile(r"<<<(.*?)>>>", re.DOTALL)
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_PLACE = re.compile(r'File "(.+?)", line (\d+)|\((.+?), line (\d+)\)')
_PREAMBLE = re.compile(r"Failed in .* pipeline|Internal error at|Enable logging|\s*$")


def misuse(message: str) -> TypingError:
    """An error to raise while Numba infers types. It is marked, to be found again in Numba's report."""
    return TypingError(f"<<<{message}>>>")


@contextmanager
def explained(bound: Bound, root: object) -> Iterator[None]:
    try:
        yield
    except WorkloadError:
        raise
    except Exception as error:
        report = _COLOURS.sub("", str(error))
        codes = [function.__code__ for function in users_functions(root)]
        files = {Path(code.co_filename).resolve() for code in codes}
        places = [(Path(file).resolve(), line) for file, line in _places(error, report, codes)]
        fallback = (Path(codes[0].co_filename), codes[0].co_firstlineno)
        file, line = next((place for place in places if place[0] in files), fallback)
        raise error_at(str(file), line, _cause(report, bound) or type(error).__name__) from None


def _places(error: Exception, report: str, codes: list[CodeType]) -> Iterator[tuple[str, int]]:
    """The lines that an error passed through, from the inside out."""
    if undefined := re.search(r"NameError: name '(\w+)' is not defined", report):
        for code in codes:
            for instruction in dis.get_instructions(code):
                if (instruction.opname, instruction.argval) == ("LOAD_GLOBAL", undefined[1]):
                    yield code.co_filename, getattr(instruction.positions, "lineno", code.co_firstlineno)
    for match in _PLACE.finditer(report):
        yield match[1] or match[3], int(match[2] or match[4])
    # numba-cuda lets Numba's own errors pass without adding the place, which is then only on the stack.
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if getattr(place := frame.f_locals.get("loc"), "line", None):
            yield place.filename, place.line  # pyright: ignore[reportOptionalMemberAccess]


def inspect_types(target: Target, root: object) -> set[int]:
    """Refuse what compiles but gives wrong answers. Returns the widths of the floats in it."""
    floats = set()
    for function in users_functions(root):
        code = function.__code__
        for compiled in getattr(target.replacements.get(function), "overloads", {}).values():
            typemap = compiled.type_annotation.typemap
            parts = [getattr(kind, "underlying_float", kind) for kind in typemap.values()]
            floats |= {kind.bitwidth for kind in parts if isinstance(kind, types.Float)}
            if _is_borrowed(compiled.signature.return_type) and _MAKERS & set(code.co_names):
                cause = (
                    f"{code.co_name} returns a local_array or random_stream, which ends with the function. "
                )
                raise error_at(
                    code.co_filename, code.co_firstlineno, cause + "Make it in the caller, and pass it in."
                )
            _refuse_remade(compiled.type_annotation.blocks, typemap, code.co_filename)
            _warn_of_unsigned(compiled.type_annotation.blocks, typemap, code.co_filename)
            for block in compiled.type_annotation.blocks.values():
                for statement in block.body:
                    _refuse_lost_bits(statement, typemap, compiled.signature.return_type, code.co_filename)
                    _refuse_mixed_signs(statement, typemap, code.co_filename)
                    _refuse_bad_assignment(statement, typemap, code.co_filename)
    return floats


_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_MAKERS = {"local_array", "random_stream"}


def _is_borrowed(kind: Any) -> bool:
    if isinstance(kind, types.BaseTuple):
        return any(map(_is_borrowed, kind.types))
    return isinstance(kind, types.CPointer) or (isinstance(kind, types.Array) and kind.mutable)


def _refuse_remade(blocks: Any, typemap: Any, file: str) -> None:
    """A local_array in a loop is the same memory at each turn, so a second name cannot keep the last turn's."""
    looped = {label for loop in compute_cfg_from_blocks(blocks).loops().values() for label in loop.body}
    assigned = [
        (label, s) for label, block in blocks.items() for s in block.body if type(s).__name__ == "Assign"
    ]
    parts = {s.target.name: {**vars(s.value), **vars(s.value).get("_kws", {})} for _, s in assigned}
    makers = {name for name, part in parts.items() if part.get("name", part.get("attr")) in _MAKERS}
    called = {s.target.name: parts[s.target.name].get("func") for label, s in assigned if label in looped}
    made = {name for name, function in called.items() if getattr(function, "name", "") in makers}
    made |= {s.target.name for _, s in assigned if type(s.value).__name__ == "Var" and s.value.name in made}
    remade = {name.partition(".")[0] for name in made if name[0] != "$"}
    for _, statement in assigned:
        if type(statement.value).__name__ == "Var":
            source, name = (
                variable.name.partition(".")[0] for variable in (statement.value, statement.target)
            )
            if (
                source in remade
                and name != source
                and name[0] != "$"
                and _is_borrowed(typemap[statement.target.name])
            ):
                raise error_at(file, statement.loc.line, REMADE.format(source))


def _warn_of_unsigned(blocks: Any, typemap: Any, file: str) -> None:
    """Numba's `int` leaves an unsigned number unsigned. That is harmless until a result would be negative."""
    statements = [s for block in blocks.values() for s in block.body if type(s).__name__ == "Assign"]
    values = {statement.target.name: statement.value for statement in statements}

    def is_converted(value: Any) -> bool:
        for _ in values:  # No chain of names is longer, unless it is a cycle.
            if type(value).__name__ != "Var":
                break
            value = values.get(value.name)
        return getattr(value, "op", "") == "call" and getattr(values.get(value.func.name), "value", 0) is int

    for name, value in values.items():
        is_arithmetic = getattr(value, "op", "") in ("unary", "binop", "inplace_binop")
        can_go_negative = is_arithmetic and value.fn in (operator.neg, operator.sub, operator.isub)
        is_unsigned = can_go_negative and not getattr(typemap.get(name), "signed", True)
        if is_unsigned and any(map(is_converted, value.list_vars())):
            cause = "int() leaves this unsigned, so a negative result would wrap. Write np.int64(...)."
            warnings.warn_explicit(cause, RuntimeWarning, file, value.loc.line)


def _refuse_lost_bits(statement: Any, typemap: Any, returned: Any, file: str) -> None:
    """Numba makes a float of a variable that holds now a uint64 and now a signed integer."""
    value = getattr(statement, "value", None)
    if type(statement).__name__ != "Assign":
        return
    if getattr(value, "op", "") == "cast":  # Numba casts only what is returned.
        value, receiver, what = statement.value.value, returned, "The result"
    elif type(value).__name__ == "Var":
        name = statement.target.name.partition(".")[0]
        receiver, what = typemap.get(statement.target.name), "This value" if name[0] == "$" else f"`{name}`"
    else:
        return
    if _loses_bits(typemap.get(value.name), receiver):  # pyright: ignore[reportOptionalMemberAccess]
        raise error_at(
            file,
            statement.loc.line,
            f"{what} is a uint64 in one place and something else in another, so Numba would make it a float "
            "and lose its low bits. A uint64 combined with a plain literal is signed: write np.uint64(2), not 2. "
            "If you mean a float, write float(...).",
        )


def _refuse_mixed_signs(statement: Any, typemap: Any, file: str) -> None:
    """Numba compares a uint64 with an int64 as floats, which is exact only if one of them is small."""
    operation: Any = getattr(statement, "value", None)
    if getattr(operation, "op", "") != "binop" or operation.fn not in _COMPARISONS:
        return
    kinds = [typemap[operation.lhs.name], typemap[operation.rhs.name]]
    is_small = any(
        abs(kind.literal_value) < 2**53 for kind in kinds if isinstance(kind, types.IntegerLiteral)
    )
    if set(map(types.unliteral, kinds)) == {types.uint64, types.int64} and not is_small:
        cause = "This compares a uint64 with an int64, which Numba would do in floats, losing the low bits. "
        raise error_at(file, statement.loc.line, cause + "Convert one with np.uint64(...) or np.int64(...).")


def _refuse_bad_assignment(statement: Any, typemap: Any, file: str) -> None:
    """Numba would truncate a float to fit a lane's integer, and rebind a lane's array without copying."""
    if type(statement).__name__ != "SetAttr":
        return
    name, given = statement.attr, typemap[statement.value.name]
    declared = typemap[statement.target.name].typeof(name)
    if isinstance(declared, types.Array):
        raise error_at(
            file, statement.loc.line, f"s.{name} is an array. Assign to its elements: s.{name}[i] = ..."
        )
    if isinstance(given, types.Float) and not isinstance(declared, types.Float | types.Complex):
        cause = f"s.{name} is declared as {declared}, but is given a {given}. If you mean to round, write int(...)."
        raise error_at(file, statement.loc.line, cause)


def _loses_bits(given: Any, receiver: Any) -> bool:
    if isinstance(given, types.BaseTuple) and isinstance(receiver, types.BaseTuple):
        return any(map(_loses_bits, given.types, receiver.types))
    return given == types.uint64 and isinstance(receiver, types.Float)


def _cause(report: str, bound: Bound) -> str:
    if ours := _OURS.search(report):
        return ours[1]
    if "NRT required" in report or "Only accept returning of array passed into" in report:
        return "A GPU cannot make a list or an array, nor return one. Make a local_array in the caller, and pass it in."
    if re.search(r">>> iadd\(Total\(", report):
        return "A total is not a variable. Write add(out.NAME, value)."
    if re.search(r">>> pow\([^,]*,[^,]*,", report):
        return "Numba has no pow() with a modulus. Use pow_mod(base, exponent, modulus)."
    state = [name for name in getattr(bound, "state", ()) if not name.startswith("_")]
    if absent := re.search(
        r"Unknown attribute '(\w+)' of type State\b|Field '(\w+)' was not found|^'(\w+)'$", report
    ):
        name = absent[1] or absent[2] or absent[3]
        return f"There is no state variable {name}. {suggest(name, state)}"
    if assigned := re.search(r"(?:setattr: \(|lowering )State\(.*\)\.(\w+) =", report):
        return f"s.{assigned[1]} cannot be replaced, only its elements. To swap two arrays, write a pass each way."
    if unknown := re.search(r"Unknown attribute '(\w+)' of type (Params|Out)\b", report):
        name = unknown[1]
        if unknown[2] == "Out":
            known = [*bound.totals, *bound.maps, *getattr(bound, "step_totals", ())]
            return f"There is no total {name}. {suggest(name, known)}"
        if name == bound.workload.extend:
            return f"A kernel cannot read p.{name}: --extend may change it, and finished work would then be wrong."
        if name in bound.params:
            return f"A kernel cannot read p.{name}, which is text. Use an int or a bool."
        return f"There is no parameter {name}. {suggest(name, bound.visible())}"
    if untyped := re.search(
        r"Untyped global name '(\w+)': Cannot determine Numba type of <class '(.+?)'>", report
    ):
        return f"A kernel cannot use `{untyped[1]}`, a {untyped[2]}. It can use numbers, tuples, arrays and functions."
    if call := re.search(r">>> (\w+)\((.*)\)\s*\n", report):
        if call[1] == "setitem" and call[2].startswith("readonly"):
            return "Inputs and module-level arrays are read-only. Use a local_array for scratch space."
        return f"Numba has no {call[1]}({call[2]}) for this device."
    lines = [line.strip() for line in report.splitlines() if not _PREAMBLE.match(line)]
    return lines[0][:300] if lines else ""
