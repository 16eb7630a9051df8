"""Checks of what a workload declares, with messages for its author."""

import inspect
import keyword
import re
import sys
from collections.abc import Iterable, Mapping
from traceback import extract_tb
from typing import Any

import numpy as np

from ..errors import WorkloadError
from ..introspection.references import plain_function
from ..language.maps import maps_among
from ..language.totals import Extremum, Histogram, Total, uint128

MOST_NAMES = 64
WINDOWS_DEVICES = re.compile("aux|con|nul|prn|(com|lpt)[0-9]", re.IGNORECASE)


def given(what: str, declared: Any, p: Any) -> Any:
    try:
        return declared(p) if callable(declared) else declared
    except WorkloadError:
        raise
    except Exception as error:
        lines = [
            f"\n  {one.filename}, line {one.lineno}: {one.line}" for one in extract_tb(error.__traceback__)
        ]
        said = f"The workload's `{what}` raised {type(error).__name__}: {error}"
        raise WorkloadError("".join([said, *lines[1:2]])) from error  # The first line is ours.


def given_count(what: str, declared: Any, p: Any, most: int) -> int:
    value = given(what, declared, p)
    if not isinstance(value, int | np.integer) or not 1 <= value <= most:
        raise WorkloadError(f"`{what}` must be an integer from 1 to {most:,}, not {value!r:.80}.")
    return int(value)


def check_function(what: str, function: Any, arguments: str, may_yield: bool = False) -> None:
    try:
        inspect.signature(function).bind(*arguments.split(", "))
    except TypeError:
        raise WorkloadError(f"{what} is a function of ({arguments}).") from None
    if inspect.isgeneratorfunction(function) and not may_yield:
        raise WorkloadError(
            f"{what} cannot have a `yield`. A function that does goes alone: Chains(function, ...)."
        )
    if not plain_function(function) or inspect.iscoroutinefunction(function):
        raise WorkloadError(f"{what} is a plain function, which {function!r} is not.")


def check_totals(totals: Mapping[str, Total]) -> None:
    for name, total in totals.items():
        if not isinstance(total, Total):
            raise WorkloadError(f"The total {name} must be like Sum(int), Max(float) or Histogram(10).")
    # The store gives the item of a Min or Max an array of its own.
    items = [f"{name}_item" for name, total in totals.items() if isinstance(total, Extremum)]
    check_names("total", totals, reserved=items)


def check_names(what: str, names: Iterable[str], reserved: Iterable[str] = ()) -> None:
    """Names become attributes in kernels, and folders on file systems that may ignore case."""
    names, seen = list(names), {name.lower() for name in reserved}
    if len(names) > MOST_NAMES:
        raise WorkloadError(f"A workload has at most {MOST_NAMES} {what}s, not {len(names)}.")
    for name in names:
        if not str(name).isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
            raise WorkloadError(
                f"The {what} {name!r} needs a name that is valid in Python and has no leading _."
            )
        if name == "index" and what != "record column":
            raise WorkloadError(
                f"No {what} can be named index, which numba-cuda takes for a method. Choose another."
            )
        if sys.platform == "win32" and what != "parameter" and WINDOWS_DEVICES.fullmatch(name):
            raise WorkloadError(
                f"The {what} {name} becomes a folder, and Windows keeps that name for a device. Choose another."
            )
        if name.lower() in seen:
            raise WorkloadError(
                f"The name of the {what} {name} is taken, if case is ignored. Choose another."
            )
        seen.add(name.lower())


def check_step_totals(totals: Mapping[str, Total]) -> None:
    for name, total in totals.items():
        is_many = isinstance(total, Histogram) or getattr(total, "top", 0)
        if is_many or getattr(total, "type", None) is uint128:
            raise WorkloadError(
                f"The step total {name} must be a Sum, Min or Max of one 64-bit number, or a Sum with a `shape`."
            )
    maps_among(totals)
