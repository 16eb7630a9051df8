"""Finds races and indices out of bounds, by running a sample of each pass in plain Python."""

import linecache
from collections import namedtuple
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ...errors import users_traceback
from ...faults import CodeFault, FaultKind
from ...introspection.references import attributes_read
from ...python.interpreter.outputs import plain_params
from .bound import MOST_DRAWS, PASSES_PER_STEP, BoundSimulation, first_pass, next_due_pass
from .sampling import later_passes, sample_of
from .watching import UNKNOWN, Cell, Cells, Conflict, Undecided, WatchedArray, WatchedOut

STEPS = 2  # Enough to see both halves of a scheme that alternates.
FEW_INDICES = 16


def find_races(bound: BoundSimulation, size: int) -> Iterator[CodeFault]:
    """Run about `size` indices of each pass: through the first steps, and then at later ones, in a state unknown."""
    yield from _follow(bound, size, 0, partial(_initial, bound))
    for rank, pass_index in enumerate(later_passes(bound)[: size // 2]):
        sample = _Sample(bound, size if rank < len(bound.passes) else FEW_INDICES, lambda *_: UNKNOWN)
        yield from _certain(sample.run(pass_index), is_reached=not bound.may_end_early)


def find_races_at(
    bound: BoundSimulation, size: int, step: int, read: Callable[[str, Cell], Any], has_ended: bool
) -> Iterator[CodeFault]:
    """The same from a checkpoint, whose cells `read` gives."""
    return _certain(_follow(bound, size, step, read), is_reached=not has_ended)


def _follow(
    bound: BoundSimulation, size: int, first: int, read: Callable[[str, Cell], Any]
) -> Iterator[CodeFault]:
    """Where the passes are small, the sample is all of them, and is spent on more steps."""
    widest = max(one.indices.count for one in bound.passes if one.indices)
    stop = first_pass(min(first + max(STEPS, size // max(1, widest)), bound.length))
    sample, every = _Sample(bound, size, read), tuple(one.every for one in bound.passes)
    pass_index = next_due_pass(first_pass(first), every, stop)
    while pass_index < stop:
        is_reached = pass_index < first_pass(first + 1) or not bound.may_end_early
        yield from _certain(sample.run(pass_index), is_reached)
        pass_index = next_due_pass(pass_index + 1, every, stop)


def _certain(faults: Iterator[CodeFault], is_reached: bool) -> Iterator[CodeFault]:
    """An array may rightly have no room for a step that the campaign never takes."""
    return (fault for fault in faults if is_reached or fault.kind == FaultKind.RACE)


def _initial(bound: BoundSimulation, name: str, cell: Cell) -> Any:
    return bound.initial[name][cell] if name in bound.initial else 0


class _Sample:
    """A state, and the passes that are run on it in turn."""

    def __init__(self, bound: BoundSimulation, size: int, read: Callable[[str, Cell], Any]) -> None:
        self._bound, self._size, self._p = bound, size, plain_params(bound)
        self._cells = {name: Cells(*variable, partial(read, name)) for name, variable in bound.state.items()}
        self._s = namedtuple("State", self._cells)(*map(WatchedArray, self._cells.values()))  # pyright: ignore
        self._out: WatchedOut | None = None

    def run(self, pass_index: int) -> Iterator[CodeFault]:
        bound, cells = self._bound, self._cells
        one, step = bound.passes[pass_index % PASSES_PER_STEP], pass_index // PASSES_PER_STEP - 1
        if not self._out or self._out._step != step:
            self._out = WatchedOut(bound, step, has_totals=self._is_first_due(pass_index))
        finished, where = set(), f"the pass {one.name}, at step {step}"
        for number in sample_of(bound, one.indices, self._size) if one.indices else ():
            index = one.indices[number]  # pyright: ignore[reportOptionalSubscript]
            for array in cells.values():
                array.index = index
            try:
                stream = number, pass_index * MOST_DRAWS
                self._out._call(one.function, index, step, self._s, self._p, stream=stream)
                finished.add(index)
            except (IndexError, UnboundLocalError) as error:
                if not any(array.conflict for array in cells.values()):
                    message = f"In plain Python, index {index} of {where}, fails:\n{users_traceback(error)}"
                    yield CodeFault(FaultKind.of(error), message)
                break
            except (Undecided, Exception):
                continue  # Compiled code may rightly go on where Python raises, as at a division by zero.
        is_whole = bool(one.indices) and len(finished) == one.indices.count
        # A host pass or a kernel is not run, and may reach any array. A pass may reach one by its position in `s`.
        named = {*cells, *bound.step_totals}
        if one.indices:
            named = attributes_read(one.function) | vars(one.function).get("arrays", set())
        self._out._end_pass(set() if is_whole else named)
        for name, array in cells.items():
            if array.conflict:
                yield CodeFault(FaultKind.RACE, _describe(name, where, array.conflict))
            array.end_pass(None if is_whole or not (name in named or array.touched) else finished)

    def _is_first_due(self, pass_index: int) -> bool:
        every = tuple(one.every for one in self._bound.passes)
        return next_due_pass(pass_index - pass_index % PASSES_PER_STEP, every) == pass_index


def _describe(name: str, where: str, conflict: Conflict) -> str:
    lines = [f"There is a race on s.{name}[{', '.join(map(str, conflict.cell))}] in {where}:"]
    for access in (conflict.first, conflict.second):
        lines.append(f"  index {access.index} {access.kind} it, at {access.file}, line {access.line}:")
        lines.append(f"    {linecache.getline(access.file, access.line).strip()}")
    remedy = (
        "Write to a second array, split the pass in two, add to a total, or count with cuda.atomic.add. To add into "
        "the cells of a grid, declare a Sum with a `shape` among the step_totals, and write add(out.NAME, cell, value)."
    )
    return "\n".join([*lines, f"Indices run at once, so the result would depend on their timing. {remedy}"])
