"""Computes pieces of a workload three ways: compiled and whole, compiled and cut small, and in plain Python."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...kernels.declaration.workload import Bound
from ...kernels.errors import ItemError, ResultError, users_traceback
from ...kernels.language.totals import Extremum, Histogram, Max, Total, empty_parts, merge_parts
from ...kernels.launching.backends.base import Backend, CompiledWorkload
from ...kernels.launching.backends.selection import open_backend
from ...kernels.launching.base import Launcher
from ...kernels.python.interpreter.outputs import map_of
from ..process.time_limit import time_limit
from .messages import Remark

SIZE = 16  # Items or steps in a piece. Over many more steps, chaos would part floats that differ in their last bits.
PLAIN_SECONDS = 8.0
MOST_INDICES, MOST_BYTES = 2**24, 2**28  # In a pass, and of the state and the maps.
TOLERANCE = 1e-4  # Enough for some steps in float32.
CANCELLED = 1e-12  # What rounding may leave of a sum that cancels.

Values = dict[str, NDArray[Any]]  # By what the user calls them, such as "out.count" or "s.u".


def compare(bound: Bound, compiled: CompiledWorkload) -> Iterator[Remark]:
    is_wide = (
        not bound.shape.has_independent_items and bound.lanes == 1 and compiled.kernel.width > MOST_INDICES
    )
    if is_wide or bound.map_offsets()[1] // bound.window > MOST_BYTES:
        yield Remark(
            "One step is too large to compute here, so nothing was compared. Try smaller parameters."
        )
        return
    backend = open_backend("cpu", compiled, bound.inputs)
    launcher, compared = compiled.launcher(backend, lambda: bound), 0
    pieces = bound.shape.pieces(bound, SIZE)
    for work, lanes in pieces:
        plain, work = _longest_plain(bound, work, lanes, PLAIN_SECONDS / len(pieces))
        where = f"the {bound.shape.index_name}s {bound.label(work[0])} to {bound.label(work[-1])}"
        try:
            whole = _compiled(bound, backend, launcher, [work], lanes, None, 0.1)
            cut = _compiled(
                bound, backend, launcher, [work[n : n + 1] for n in range(len(work))], lanes, 1, 1e-4
            )
        except (ItemError, ResultError) as error:
            is_item = isinstance(error, ItemError)
            cause = (
                f"{bound.shape.index_name} {bound.label(error.index)} {error.reason or launcher.explain(error.index)}"
                if is_item
                else error
            )
            # A host pass may be written for a GPU alone.
            yield Remark(f"Compiled for the CPU, {cause}", is_fault=not compiled.kernel.has_host_passes)
            return
        if difference := _difference(whole, cut, exact=True):
            yield Remark(f"Cut in two ways, {where} give different results: {difference}.", is_fault=True)
            return
        if isinstance(plain, str):
            yield Remark(
                f"In plain Python {where} fail, though compiled code goes on:\n{plain}", is_fault=True
            )
            return
        if plain and (difference := _difference(plain, whole, exact=False)):
            yield _explained(f"Plain Python and compiled code differ over {where}: {difference}.", compiled)
            return
        compared += len(work) * len(lanes) if plain else 0
    yield Remark("The compiled code gives the same bits when it is cut in two ways.")
    if compared:
        yield Remark(f"It agrees with plain Python on {compared:,} {bound.shape.index_name}s.")
    else:
        yield Remark("Plain Python is too slow to be compared with it. Try smaller parameters.")


def _explained(difference: str, compiled: CompiledWorkload) -> Remark:
    if compiled.kernel.floats:
        return Remark(f"{difference} This may be rounding that the work amplifies.")
    return Remark(f"{difference} Look for an integer that wraps.", is_fault=True)


def _longest_plain(
    bound: Bound, work: range, lanes: range, seconds: float
) -> tuple[Values | str | None, range]:
    """The results of as much of `work` as there is time for, or a traceback, and that part."""
    found: tuple[Values | str | None, range] = None, work[:1]
    with time_limit(seconds):
        for count in sorted({1, min(4, len(work)), len(work)}):
            try:
                found = _plain(bound, work[:count], lanes), work[:count]
            except Exception as error:
                return users_traceback(error), work[:count]
    return found


def _plain(bound: Bound, work: range, lanes: range) -> Values:
    state = bound.zeros(len(lanes))
    with np.errstate(all="ignore"):
        outcomes = list(bound.shape.interpret(bound, work, lanes, state))
    values = {f"s.{name}": array for name, array in state.items() if name[0] != "_"}
    values |= _columns(bound, [row for outcome in outcomes for row in outcome.records])
    for name, total in (bound.totals | bound.maps).items():
        values[f"out.{name}"] = _folded(
            total, [value for outcome in outcomes for value in outcome.totals[name]]
        )
    return values


def _folded(total: Total, given: list[Any]) -> NDArray[Any]:
    """Of a top list, only the best is compared."""
    if isinstance(total, Histogram):
        return np.bincount(np.array(given, int), minlength=total.bins)
    if isinstance(total, Extremum):
        return np.array(
            [(np.max if isinstance(total, Max) else np.min)(np.array(given, _type(total)))] if given else [],
            _type(total),
        )
    return map_of(total, given) if total.shape else np.array(_sum(given), _type(total))


def _sum(values: list[Any]) -> Any:
    if any(type(one) is complex for one in values):
        return complex(_sum([one.real for one in values]), _sum([one.imag for one in values]))
    return (
        math.fsum(values) if all(type(one) is float and math.isfinite(one) for one in values) else sum(values)
    )


def _compiled(
    bound: Bound,
    backend: Backend,
    launcher: Launcher,
    jobs: list[range],
    lanes: range,
    cores: int | None,
    budget: float,
) -> Values:
    backend.confine(cores)
    backend.memory.clear()
    parts, rows = empty_parts(bound.totals), []
    cells = {name: np.zeros(total.shape, np.int64) for name, total in bound.maps.items()}
    has_ended = False  # A simulation takes no step after `finish`. A sweep's later items are worth comparing.
    for work in jobs:
        while work and not has_ended:
            for batch in launcher.run(work, budget, lambda: False, lanes, 1):
                parts = merge_parts(bound.totals, parts, batch.totals)
                work = range(batch.done.stop, work.stop)
                has_ended = batch.is_hit and not bound.shape.has_independent_items
                rows += [
                    row
                    for block in batch.records
                    for row in zip(*(block[n].tolist() for n in bound.columns), strict=True)
                ]
            for name, offset in bound.map_offsets()[0].items():
                cells[name] += _read(backend, offset, np.empty_like(cells[name]))
    values = _columns(bound, rows)
    for name, array in bound.zeros(len(lanes)).items():
        values[f"s.{name}"] = _read(backend, bound.offsets()[0][name], array)
    for name, total in bound.totals.items():
        value = total._value(parts[name]) if parts[name] else []
        values[f"out.{name}"] = np.array(value, _type(total)).reshape(
            -1 if isinstance(total, Extremum | Histogram) else ()
        )
    return values | {f"out.{n}": cells[n] * (total.resolution or 1) for n, total in bound.maps.items()}


def _read(backend: Backend, offset: int, array: NDArray[Any]) -> NDArray[Any]:
    backend.memory.read(offset, array.reshape(-1).view(np.uint8))
    return array


def _type(total: Total) -> type:
    kind = getattr(total, "type", int)
    return kind if kind in (float, complex) else object


def _columns(bound: Bound, rows: list[tuple[Any, ...]]) -> Values:
    """Records are compared in an order of their own, since that of the table is the store's doing."""
    rows = sorted(rows, key=lambda row: [(value != value, 0 if value != value else value) for value in row])
    return {
        f"the column {name}": np.array([row[n] for row in rows], dtype)
        for n, (name, dtype) in enumerate(bound.columns.items())
    }


def _difference(a: Values, b: Values, exact: bool) -> str:
    for name, first in a.items():
        if np.shape(first) != np.shape(second := b[name]):
            return f"{name} has {first.size:,} values, against {second.size:,}"
        is_same = (first == second) | ((first != first) & (second != second))
        if not exact and first.dtype.kind in "fc":
            scale = np.abs(first[np.isfinite(first)]).max(initial=0)
            is_same |= np.isclose(first, second, TOLERANCE, max(TOLERANCE * scale, CANCELLED))
        if not np.all(is_same):
            at = tuple(np.argwhere(~np.asarray(is_same, bool))[0].tolist())
            shown = at[1:] if name.startswith("s.") and len(first) == 1 else at
            return f"{name}{list(shown) if shown and first.size > 1 else ''} is {first[at]}, against {second[at]}"
    return ""
