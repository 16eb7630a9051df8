"""`slicewise debug`: some of a campaign's items or steps, in plain Python."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from ..kernels.declaration.items import Items
from ..kernels.declaration.literals import parse_integer
from ..kernels.errors import users_traceback
from ..kernels.python.interpreter.outputs import python_value
from ..storage import origin
from ..storage.arrays import state
from ..storage.schema import lane_groups
from ..storage.schema.head import Head
from ..storage.schema.spans import Span
from ..storage.store import Store
from ..tasks.errors import BadInput
from ..tasks.options import Options
from ..tasks.planning.plan import make_plan
from ..tasks.planning.request import AS_STORED, Request

SHOWN_VALUES = 10


def debug_campaign(store: str, workload: str | None, item: str | None) -> int:
    head = Store(store).require().read()
    # Adding a print or a breakpoint is the point, so changed code is fine. Nothing is written.
    plan = make_plan(Request(workload or AS_STORED, store, options=Options(accept_code=True), is_replay=True))
    if plan.bound.needs_gpu:
        raise BadInput("CUDA code cannot run in plain Python. Use printf and assert in it.")
    chosen = None if item is None else _index(plan.bound.items, item)
    manifest = plan.manifest
    if manifest.has_independent_items and chosen is None and not (head.failure and head.failure.span.size):
        raise BadInput("No item of this campaign has failed. Name an item to run with --item.")
    if chosen is not None and not manifest.is_divisible:
        raise BadInput(
            f"A {manifest.shape} has no items. Leave --item out, to run its next step, or if it is done its first."
        )
    if head.finished and manifest.origin:
        saves = tuple(origin.saves_of(head))
        head = plan.first_head()
        head = replace(head, carried=replace(head.lane_progress, saves=saves))
    work, lanes = (_items if manifest.has_independent_items else _steps)(head, chosen)
    print(f"Running {plan.describe(work, '')} in plain Python.", file=sys.stderr)
    try:
        arrays = {name: state.current(plan.store.files, head, name, lanes) for name in manifest.extent.state}
        by_lane = {
            name: arrays[name].reshape(lanes.size, *shape)
            for name, (_, shape) in manifest.extent.state.items()
        }
        for array in arrays.values() if head.finished else ():
            array[...] = 0
        for outcome in plan.bound.shape.interpret(plan.bound, work, range(*lanes), by_lane):
            given = [
                f"{name} {_in_brief(values)}"
                for name, values in {**outcome.totals, "records": outcome.records}.items()
                if values
            ]
            print(f"{outcome.label}: {', '.join(given) or 'gives nothing'}")
        if not plan.bound.passes_check(arrays):
            raise ValueError("the workload's check of the state is false")
    except (Exception, KeyboardInterrupt) as error:  # Ctrl-C shows where an endless loop is.
        print(f"Traceback (most recent call last):\n{users_traceback(error)}", file=sys.stderr)
        return 1
    return 0


def _in_brief(values: list[Any]) -> str:
    if len(values) <= SHOWN_VALUES:
        return str(values)
    is_numbers = all(np.isscalar(value) and not np.iscomplexobj(value) for value in values)
    rest = (
        f", from {min(values)} to {max(values)}, that sum to {sum(map(python_value, values))}"
        if is_numbers
        else ""
    )
    return f"{str(values[:SHOWN_VALUES])[:-1]}, ...] ({len(values):,} in all{rest})"


def _items(head: Head, item: int | None) -> tuple[range, Span]:
    span = head.failure.span if item is None and head.failure else Span(item or 0, (item or 0) + 1)
    return range(*span), Span(0, 1)


def _steps(head: Head, lane: int | None) -> tuple[range, Span]:
    """From the last checkpoint through the failure, or else for one step. That of a finished campaign is its first."""
    failure = head.failure
    lanes = failure.lanes if lane is None and failure and failure.lanes else Span(lane or 0, (lane or 0) + 1)
    first = 0 if head.finished else lane_groups.step_of(head, lanes.start)
    return range(first, max(first + 1, failure.span.stop if failure else 0)), lanes


def _index(items: Items, typed: str) -> int:
    parts = typed.strip(" ()").split(",")
    try:
        return items.index(
            [float(part) if n in items.coordinates else parse_integer(part) for n, part in enumerate(parts)]
        )
    except ValueError:
        axes = ", ".join(f"{items.values(n)!s:.200}" for n in range(len(items.axes)))
        raise BadInput(f"--item {typed} is not one of the items, which are {axes}.") from None
