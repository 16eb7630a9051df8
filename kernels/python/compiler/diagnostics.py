"""Tells the user, by their own line, why their code does not compile."""

import dis
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType

from numba.core.errors import TypingError

from ...declaration.workload import Bound
from ...errors import WorkloadError, error_at, suggest
from ...introspection.references import users_functions
from . import numba_internals
from .numba_internals import Wording

_OURS = re.compile(r"<<<(.*?)>>>", re.DOTALL)


NO_NEW_ARRAYS = (
    "A GPU cannot make a list or an array whose size varies, compute with whole arrays, nor return a new one. Loop "
    "over the elements of a local_array that the caller makes."
)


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
        report = Wording.COLOUR.sub("", str(error))
        codes = [function.__code__ for function in users_functions(root)]
        files = {Path(code.co_filename).resolve() for code in codes}
        places = [(Path(file).resolve(), line) for file, line in _places(error, report, codes)]
        fallback = (Path(codes[0].co_filename), codes[0].co_firstlineno)
        file, line = next((place for place in places if place[0] in files), fallback)
        raise error_at(str(file), line, _cause(report, bound) or _last_resort(error, report)) from None


def _places(error: Exception, report: str, codes: list[CodeType]) -> Iterator[tuple[str, int]]:
    """The lines that an error passed through, from the inside out."""
    if undefined := Wording.UNDEFINED.search(report):
        for code in codes:
            for instruction in dis.get_instructions(code):
                if (instruction.opname, instruction.argval) == ("LOAD_GLOBAL", undefined[1]):
                    yield code.co_filename, getattr(instruction.positions, "lineno", code.co_firstlineno)
    for match in Wording.PLACE.finditer(report):
        yield match[1] or match[3], int(match[2] or match[4])
    # numba-cuda lets Numba's own errors pass without adding the place, which is then only on the stack.
    yield from numba_internals.lines_on_stack(error)


def _cause(report: str, bound: Bound) -> str:
    if ours := _OURS.search(report):
        return ours[1]
    if Wording.ALLOCATES.search(report):
        return NO_NEW_ARRAYS
    call = Wording.NO_MATCHING_CALL.search(report)
    if call and call[1] == "iadd" and call[2].startswith("Total("):
        return "A total is not a variable. Write add(out.NAME, value)."
    if call and call[1] == "pow" and call[2].count(",") >= 2:
        return "Numba has no pow() with a modulus. Use pow_mod(base, exponent, modulus)."
    if absent := Wording.NO_FIELD.search(report):
        return _no_attribute(absent[1] or absent[2], "State", bound)
    if assigned := Wording.SETS_STATE.search(report):
        return f"s.{assigned[1]} cannot be replaced, only its elements. To swap two arrays, write a pass each way."
    if (unknown := Wording.NO_ATTRIBUTE.search(report)) and unknown[2] in ("State", "Params", "Out"):
        return _no_attribute(unknown[1], unknown[2], bound)
    if untyped := Wording.UNTYPED_GLOBAL.search(report):
        # A pickled workload has a namespace in place of the user's own class or object.
        kind = "class or object" if untyped[2] == "types.SimpleNamespace" else untyped[2]
        return (
            f"A kernel cannot use `{untyped[1]}`, a {kind}. It can use numbers, tuples, arrays and functions."
        )
    if call and call[1] == "setitem" and call[2].startswith("readonly"):
        return "Inputs and module-level arrays are read-only. Use a local_array for scratch space."
    if call:
        return f"Numba has no {call[1]}({call[2]}) for this device."
    if absent := Wording.NOT_IN_MODULE.search(report):
        return f"Numba has no {absent[2]}.{absent[1]} for this device."
    if absent := Wording.NO_LOWERING.search(report):
        return f"Numba has no {absent[1] or absent[2]}() for this device."
    if unset := Wording.NEVER_ASSIGNED.search(report):
        return f"`{unset[1]}` is assigned only further down. Give it a value before this."
    return NO_NEW_ARRAYS if report.startswith("<ufunc") else ""


def _last_resort(error: Exception, report: str) -> str:
    """Numba's first sentence, unless that is of a failure within Numba itself."""
    lines = [line.strip() for line in report.splitlines() if not Wording.PREAMBLE.match(line)]
    if lines and type(error).__module__.startswith("numba") and not Wording.INTERNAL.search(report):
        return lines[0][:300]
    return (
        "Numba cannot compile this for this device. Do without `:=` and `del`, and use positional arguments."
    )


def _no_attribute(name: str, owner: str, bound: Bound) -> str:
    if owner == "State":
        return f"There is no state variable {name}. {suggest(name, (n for n in bound.state if n[0] != '_'))}"
    if owner == "Out":
        return f"There is no total {name}. {suggest(name, [*bound.totals, *bound.maps, *bound.step_totals])}"
    if name == bound.workload.extend:
        return (
            f"A kernel cannot read p.{name}: --extend may change it, and finished work would then be wrong."
        )
    if name in bound.params:
        return f"A kernel cannot read p.{name}, which is text. Use an int or a bool."
    return f"There is no parameter {name}. {suggest(name, bound.visible())}"
