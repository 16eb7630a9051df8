"""The `status` command."""

import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from ...storage import Status
from ...storage.reader import status_of
from ...storage.schema.entries import NOT_STARTED
from ...storage.store import Store
from ...tasks.loop.progress import time_left
from ...tasks.options import span_text
from .formats import (
    amount,
    finding_text,
    launch_text,
    origin_text,
    percent,
    print_json,
    print_rows,
    rate_text,
    title,
)
from .tables import differing, print_columns

SHOWN_EVENTS = SHOWN_LINES = 10
RECENT_SAMPLES = 4


@dataclass(frozen=True)
class StatusLine:
    status: Status
    last_rate: float  # Of one device, when it last ran.

    @property
    def percent(self) -> str:
        return percent(self.status.done, self.status.total, self.status.unit)

    @property
    def findings(self) -> str:
        kinds = ", ".join(dict.fromkeys(finding.kind for finding in self.status.findings))
        return kinds and f"may be wrong ({kinds})"

    @property
    def note(self) -> str:
        """Why it has ended or cannot start, or else how long it has left."""
        status = self.status
        refusal = "".join(event.message for event in status.history[-1:] if event.kind == NOT_STARTED)
        lines = (status.failure or status.reason or _outlook(status) or refusal).splitlines()
        if not lines and status.paused_launch:
            return launch_text(status.paused_launch)
        if not lines and self.last_rate and status.done < status.total:
            return time_left(status.done, status.total, self.last_rate)
        return " ".join([line for line in lines if not line.startswith((" ", "Traceback"))][:2])


def read_line(store: str) -> StatusLine:
    opened = Store(store).require()
    head = opened.read()
    recent = head.timeline.samples[-RECENT_SAMPLES:]
    seconds = sum(sample.seconds for sample in recent)
    return StatusLine(status_of(opened, head), seconds and sum(sample.work for sample in recent) / seconds)


def show_statuses(lines: Mapping[str, StatusLine], as_json: bool, watch: bool, in_brief: bool) -> None:
    """A passing error does not end a watch."""
    shown = {}
    while True:
        if lines != shown:
            _print_statuses(shown := lines, as_json, in_brief)
        if not watch or all(line.status.state in ("done", "failed") for line in lines.values()):
            return
        time.sleep(1)
        with suppress(OSError):
            lines = {store: read_line(store) for store in lines}


def _print_statuses(lines: Mapping[str, StatusLine], as_json: bool, in_brief: bool) -> None:
    if as_json:
        for store, line in lines.items():
            # deploy/campaign.sbatch expects the state first.
            print_json({**vars(line.status), "store": store})
    elif not in_brief:
        _print_status(*(line.status for line in lines.values()))
    else:
        names, rows = differing([line.status.params for line in lines.values()]), []
        for store, line in lines.items():
            params = " ".join(
                f"{name}={value}" for name, value in line.status.params.items() if name in names
            )
            status = line.status
            rows.append(
                [store, status.state, line.percent, status.workload, params, line.findings, line.note]
            )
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
    if status.origin:
        rows["forked from"] = origin_text(status.origin)
    if launch := status.paused_launch:
        rows["kernel"] = launch_text(launch)
        busiest = sorted(launch.threads.items(), key=lambda line: -line[1])[:SHOWN_LINES]
        rows |= {"paused at": "\n".join(f"{line}: {n:,} threads" for line, n in busiest)} if busiest else {}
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
