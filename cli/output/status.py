"""The `status` command."""

import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ...storage import Damaged, Status, StoreError, read_status
from ...tasks.options import span_text
from .formats import BAD_INPUT, FAILED, amount, complain, percent, print_json, print_rows, rate_text, title

SHOWN_EVENTS = 10


def show_statuses(stores: Sequence[str], as_json: bool, watch: bool) -> int:
    """A store that cannot be read hides none of the others, and a passing error does not end a watch."""
    statuses: dict[str, Status] = {}
    exit_status = 0
    for store in stores:
        try:
            statuses[store] = read_status(store)
        except (StoreError, Damaged, OSError) as error:
            exit_status = complain(error, BAD_INPUT if isinstance(error, StoreError) else FAILED)
    shown = {}
    while True:
        if statuses != shown:
            _print_statuses(shown := statuses, as_json, in_brief=len(stores) > 1)
        if not watch or all(one.state in ("done", "failed") for one in statuses.values()):
            return exit_status
        time.sleep(1)
        with suppress(OSError):
            statuses = {store: read_status(store) for store in statuses}


def _print_statuses(statuses: Mapping[str, Status], as_json: bool, in_brief: bool) -> None:
    if as_json:
        for store, status in statuses.items():
            # deploy/campaign.sbatch expects the state first.
            print_json({**vars(status), "store": store})
    elif not in_brief:
        _print_status(*statuses.values())
    else:
        print_rows({store: _status_line(status) for store, status in statuses.items()})
    sys.stdout.flush()


def _status_line(status: Status) -> str:
    lines = (status.failure or status.reason or _outlook(status)).splitlines()
    note = " ".join([line for line in lines if not line.startswith((" ", "Traceback"))][:2])
    return f"{status.state:11}  {percent(status.done, status.total):>6}  {status.workload}  {note}".rstrip()


def _outlook(status: Status) -> str:
    if status.state != "running" or not status.rate:
        return ""
    return (
        f"{rate_text(status.rate, status.unit)}, {span_text((status.total - status.done) / status.rate)} left"
    )


def _print_status(status: Status) -> None:
    rows = {
        "workload": title(status),
        "state": status.state,
        "done": amount(status.done, status.total, status.unit),
    }
    if status.reason:
        rows["reason"] = status.reason
    if status.records:
        rows["records"] = f"{status.records:,}"
    if status.state == "running":
        rows["running on"] = ", ".join(status.devices)
    if outlook := _outlook(status):
        rows["rate"] = outlook
    if status.checkpointed:
        age = span_text(max(1, round(time.time() - status.checkpointed)))
        rows["checkpoints"] = f"{status.checkpoints:,}, the last {age} ago"
    if status.kinds:
        rows["computed on"] = "; ".join(status.kinds)
    if status.settings:
        rows["settings"] = ", ".join(f"{name} {value}" for name, value in status.settings.items())
    if status.failure:
        rows["failure"] = status.failure
    if status.history:
        rows["history"] = ", ".join(f"{kind}: {count:,}" for kind, count in status.history_counts.items())
    print_rows(rows)
    for event in status.history[-SHOWN_EVENTS:]:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event.time))
        print(
            f"  {when}  {'  '.join(filter(None, (event.device[:12], event.kind)))}: {event.message.splitlines()[0]}"
        )
