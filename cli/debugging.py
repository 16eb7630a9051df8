"""`slicewise debug`: some of a campaign's items, in plain Python."""

import sys

from ..kernels.items import Items
from ..kernels.literals import parse_integer
from ..kernels.plain import run_plain, users_traceback
from ..storage.store import Store
from ..tasks.errors import BadInput
from ..tasks.options import Options
from ..tasks.plan import Request, make_plan


def debug_campaign(store: str, workload: str | None, item: str | None) -> int:
    failure = Store(store).require().read().failure
    # Adding a print or a breakpoint is the point, so changed code is fine. Nothing is written.
    plan = make_plan(Request(workload, store, options=Options(accept_code=True)))
    if item is not None:
        index = _index(plan.bound.items, item)
        indices = range(index, index + 1)
    elif failure:
        indices = range(*failure.span)
    else:
        raise BadInput("This campaign has not failed. Name an item to run with --item.")
    print(f"Running {plan.describe(indices, '')} in plain Python.", file=sys.stderr)
    try:
        for outcome in run_plain(plan.bound, indices):
            given = [
                f"{name} {values}"
                for name, values in {**outcome.totals, "records": outcome.records}.items()
                if values
            ]
            print(f"item {outcome.item}: {', '.join(given)[:500] or 'gives nothing'}")
    except (Exception, KeyboardInterrupt) as error:  # Ctrl-C shows where an endless loop is.
        print(f"Traceback (most recent call last):\n{users_traceback(error)}", file=sys.stderr)
        return 1
    return 0


def _index(items: Items, typed: str) -> int:
    try:
        return items.index([parse_integer(part) for part in typed.strip(" ()").split(",")])
    except ValueError:
        raise BadInput(
            f"--item {typed} is not one of the items, which are {', '.join(map(str, items.axes))}."
        ) from None
