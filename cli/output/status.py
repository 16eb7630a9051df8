"""The `status` command."""

import sys
import time
from collections.abc import Mapping
from contextlib import suppress

from ...storage import Status, read_status
from ...storage.schema.entries import Stall
from ...tasks.loop.progress import launch_text
from ...tasks.options import span_text
from .formats import (
    amount,
    finding_text,
    origin_text,
    percent,
    print_json,
    print_rows,
    rate_text,
    title,
)
from .tables import differing, print_columns

SHOWN_EVENTS = SHOWN_LINES = 10


def note_on(status: Status) -> str:
    """Why it has ended or stalled, or else how long it has left."""
    stall = status.stall and stall_text(status.stall)
    outlook = "; ".join(
        filter(None, [_outlook(status), status.paused_launch and launch_text(status.paused_launch)])
    )
    lines = (status.failure or stall or status.reason or outlook).splitlines()
    return " ".join([line for line in lines if not line.startswith((" ", "Traceback"))][:2])


def stall_text(stall: Stall) -> str:
    return f"since {time.strftime('%Y-%m-%d %H:%M', time.localtime(stall.since))}: {stall.cause}"


def show_statuses(statuses: Mapping[str, Status], as_json: bool, watch: bool, in_brief: bool) -> None:
    """A passing error does not end a watch."""
    shown = {}
    while True:
        if statuses != shown:
            _print_statuses(shown := statuses, as_json, in_brief)
        if not watch or all(status.state in ("done", "failed") for status in statuses.values()):
            return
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
        names, rows = differing([status.params for status in statuses.values()]), []
        for store, status in statuses.items():
            params = " ".join(f"{name}={value}" for name, value in status.params.items() if name in names)
            kinds = ", ".join(dict.fromkeys(finding.kind for finding in status.findings))
            doubt, share = (
                kinds and f"may be wrong ({kinds})",
                percent(status.done, status.total, status.unit),
            )
            rows.append([store, status.state, share, status.workload, params, doubt, note_on(status)])
        print_columns(rows, right={2})
    sys.stdout.flush()


def _outlook(status: Status) -> str:
    if status.state != "running" or not status.rate:
        return ""
    left = f", {span_text((status.total - status.done) / status.rate)} left" if status.total else ""
    return rate_text(status.rate, status.unit) + left


def _print_status(status: Status) -> None:
    rows = {
        "workload": title(status),
        "state": status.state,
        "done": amount(status.done, status.total, status.unit),
    }
    if status.stall:
        rows["stalled"] = stall_text(status.stall)
    if status.origin:
        rows["forked from"] = origin_text(status.origin)
    if launch := status.paused_launch:
        blocks = f"\nit has finished {launch.finished_blocks:,} of {launch.blocks:,} blocks"
        rows["kernel"] = launch_text(launch) + (blocks if launch.blocks else "")
        busiest = sorted(launch.threads.items(), key=lambda line: -line[1])[:SHOWN_LINES]
        rows |= {"paused at": "\n".join(f"{line}: {n:,} threads" for line, n in busiest)} if busiest else {}
    if status.reason:
        rows["reason"] = status.reason
    if status.records:
        rows["records"] = f"{status.records:,}"
    if status.devices:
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
    if status.runs_kept_code:
        rows["code"] = "the store's copy, since the workload has changed or is gone"
    if status.failure:
        rows["failure"] = status.failure
    if status.findings:
        rows["findings"] = "\n".join(map(finding_text, status.findings))
    if status.history:
        rows["history"] = ", ".join(f"{kind}: {count:,}" for kind, count in status.history_counts.items())
    print_rows(rows)
    for event in status.history[-SHOWN_EVENTS:]:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event.time))
        print(
            f"  {when}  {'  '.join(filter(None, (event.device[:12], event.kind)))}: {event.message.splitlines()[0]}"
        )
