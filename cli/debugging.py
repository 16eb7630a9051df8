"""`slicewise debug`: some of a campaign's items or steps, in plain Python."""

import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..kernels.declaration.items import Items
from ..kernels.declaration.literals import parse_integer
from ..kernels.interpreter import Outcome, python_value, run_plain, users_traceback
from ..kernels.shapes.chains.workload import BoundChains
from ..kernels.shapes.simulation.interpreter import run_lane, run_steps
from ..kernels.shapes.simulation.workload import BoundSimulation
from ..storage.arrays import state
from ..storage.schema import lane_groups
from ..storage.schema.head import Head, Span
from ..storage.store import Store
from ..tasks.errors import BadInput
from ..tasks.options import Options
from ..tasks.planning.plan import Plan, Request, make_plan

SHOWN_VALUES = 10

Labelled = Iterator[tuple[str, Outcome]]


def debug_campaign(store: str, workload: str | None, item: str | None) -> int:
    head = Store(store).require().read()
    # Adding a print or a breakpoint is the point, so changed code is fine. Nothing is written.
    plan = make_plan(Request(workload, store, options=Options(accept_code=True)))
    chosen = None if item is None else _index(plan.bound.items, item)
    if not (head.failure and head.failure.span.size) and chosen is None and not head.carried:
        raise BadInput("No item of this campaign has failed. Name an item to run with --item.")
    if chosen is not None and plan.manifest.shape == "simulation":
        raise BadInput(
            "A simulation has no items. Leave --item out, to run its next step, or if it is done its first."
        )
    try:
        for label, outcome in (_steps if head.carried else _items)(plan, head, chosen):
            given = [
                f"{name} {_in_brief(values)}"
                for name, values in {**outcome.totals, "records": outcome.records}.items()
                if values
            ]
            print(f"{label}: {', '.join(given) or 'gives nothing'}")
    except (Exception, KeyboardInterrupt) as error:  # Ctrl-C shows where an endless loop is.
        print(f"Traceback (most recent call last):\n{users_traceback(error)}", file=sys.stderr)
        return 1
    return 0


def _in_brief(values: list[Any]) -> str:
    if len(values) <= SHOWN_VALUES:
        return str(values)
    is_numbers = all(np.isscalar(value) for value in values)
    rest = (
        f", from {min(values)} to {max(values)}, that sum to {sum(map(python_value, values))}"
        if is_numbers
        else ""
    )
    return f"{str(values[:SHOWN_VALUES])[:-1]}, ...] ({len(values):,} in all{rest})"


def _items(plan: Plan, head: Head, chosen: int | None) -> Labelled:
    indices = (
        range(*head.failure.span)
        if chosen is None and head.failure
        else range(chosen or 0, (chosen or 0) + 1)
    )
    print(f"Running {plan.describe(indices, '')} in plain Python.", file=sys.stderr)
    return ((f"item {outcome.item}", outcome) for outcome in run_plain(plan.bound, indices))


def _steps(plan: Plan, head: Head, lane: int | None) -> Labelled:
    """From the last checkpoint through the failure, or else for one step. That of a finished campaign is its first."""
    bound, failure = plan.bound, head.failure
    lanes = failure.lanes if lane is None and failure and failure.lanes else Span(lane or 0, (lane or 0) + 1)
    first = 0 if head.finished else lane_groups.step_of(head, lanes.start)
    steps = range(first, max(first + 1, failure.span.stop if failure else 0))
    print(f"Running {plan.describe(steps, '')} in plain Python.", file=sys.stderr)
    arrays = {
        name: state.current(plan.store.files, head, name, lanes)
        for name in lane_groups.parts_of(head)[0].state
    }
    for array in arrays.values() if head.finished else ():
        array[...] = 0
    if isinstance(bound, BoundSimulation):
        yield from ((f"step {outcome.item}", outcome) for outcome in run_steps(bound, arrays, steps))
    elif isinstance(bound, BoundChains):
        for row, number in enumerate(range(*lanes)):
            own = {name: array[row, ...] for name, array in arrays.items()}
            yield from (
                (f"lane {number}, step {o.item}", o) for o in run_lane(bound, own, number, steps.stop)
            )
    check = getattr(bound.workload, "check", None)
    if check and (verdict := check(SimpleNamespace(**arrays), bound.p)) is not None and not np.all(verdict):
        raise ValueError("the workload's check of the state is false")


def _index(items: Items, typed: str) -> int:
    parts = typed.strip(" ()").split(",")
    try:
        return items.index(
            [float(part) if n in items.coordinates else parse_integer(part) for n, part in enumerate(parts)]
        )
    except ValueError:
        axes = ", ".join(f"{items.values(n)!s:.200}" for n in range(len(items.axes)))
        raise BadInput(f"--item {typed} is not one of the items, which are {axes}.") from None
