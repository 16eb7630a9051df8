"""What the commands print."""

import csv
import json
import sys
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..storage import Best, Damaged, Results, Status
from ..storage.head import Manifest
from ..storage.public import jsonable
from ..tasks import devices, policy
from ..tasks.errors import BadInput
from ..tasks.options import span_text

FAILED, BAD_INPUT = 1, 2  # Exit statuses.

SHOWN_BINS = 16
SHOWN_EVENTS = 10
SHOWN_PLACES = 10
MOST_CELLS_IN_JSON = 65_536


def complain(error: object, status: int) -> int:
    print(f"slicewise: {error}", file=sys.stderr)
    return status


def percent(done: int, total: int) -> str:
    """Rounded down, so that 100% means done."""
    return f"{done * 1000 // total / 10 if total else 100:.1f}%"


def amount(done: int, total: int, unit: str = "items") -> str:
    return f"{done:,} of {total:,} {unit} ({percent(done, total)})"


def rate_text(rate: float, unit: str = "items") -> str:
    for size, prefix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if rate >= 0.9995 * size:
            return f"{rate / size:.3g}{prefix} {unit}/s"
    return f"{rate:.3g} {unit}/s"


def print_json(value: Any) -> None:
    print(json.dumps(jsonable(value)), flush=True)


def print_statuses(statuses: Mapping[str, Status], as_json: bool, in_brief: bool) -> None:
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
        "workload": _title(status),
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


def print_results(results: Results) -> None:
    state = "done" if results._head.finished else "not finished"
    print(f"{_title(results)}: {state}, {amount(results.done, results.total, results.unit)}")
    if results.reason:
        print(results.reason)
    manifest = results._head.manifest
    totals = {
        name: map_text(value) if name in manifest.maps else _value(value, owner_in(manifest))
        for name, value in results.totals.items()
    }
    summary = {name: _value(value, "item") for name, value in results.summary.items()}
    for heading, texts in (("totals", totals), ("summary", summary)):
        if texts:
            print(heading)
            print_rows({f"  {name}": text for name, text in texts.items()})
    if len(results.records):
        print(f"records\n  {results.records.rows:,} rows of {', '.join(results.records)}")
    if len(results.state):
        print(f"state\n  {results.state}")
    for name, frames in results.frames.items():
        print(f"frames\n  {len(frames):,} of {name}, one every {frames.every:,} steps")


def print_results_json(results: Results) -> None:
    names = ("workload", "params", "done", "total", "unit", "reason", "summary")
    totals = {
        name: map_text(value) if getattr(value, "size", 0) > MOST_CELLS_IN_JSON else value
        for name, value in results.totals.items()
    }
    print_json(
        {name: getattr(results, name) for name in names} | {"totals": totals, "records": results.records.rows}
    )


def owner_in(manifest: Manifest) -> str:
    """What a `Min` or `Max` names beside its value."""
    return {"chains": "lane", "simulation": "step"}.get(manifest.shape, "item")


def map_text(cells: NDArray[Any]) -> str:
    peak: list[int] = np.array(np.unravel_index(cells.argmax(), cells.shape)).tolist()
    return (
        f"{' x '.join(map(str, cells.shape))} cells that sum to {cells.sum(dtype=float):.10g}, "
        f"the greatest {cells.max():.10g} at {tuple(peak) if len(peak) > 1 else peak[0]}"
    )


def print_csv(results: Results) -> None:
    if not len(results.records):
        raise BadInput(f"{results.workload} has no records. Its totals and summary come with --json.")
    _note_if_unfinished(results)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    manifest, first = results._head.manifest, 0
    writer.writerow(
        [
            *manifest.coordinates,
            *(f"{n}_records" if n in manifest.coordinates else n for n in results.records),
        ]
    )
    for block in results.records.blocks():
        rows = np.arange(first, first := first + len(next(iter(block.values()))))
        columns = [*_points(manifest, rows), *block.values()]
        writer.writerows(zip(*(column.astype(str).tolist() for column in columns), strict=True))


def _points(manifest: Manifest, rows: NDArray[Any]) -> list[NDArray[Any]]:
    """The coordinates of these records of a scan, by axis."""
    found = []
    for given, (start, step, length) in reversed(
        list(zip(manifest.coordinates.values(), manifest.axes, strict=False))
    ):
        rows, position = np.divmod(rows, length)
        found.insert(0, start + step * position if given is None else np.array(given)[position])
    return found


def print_damage(found: list[Damaged], left: list[Damaged], tried: bool) -> None:
    remaining = {damage.key for damage in left}
    for damage in found:
        if damage.key not in remaining:
            print(f"repaired: {damage.key}")
    for damage in left:
        print(
            f"{'not repaired' if tried else 'damaged'}: {damage.key} {damage.problem}. {damage.remedy}".rstrip()
        )
    if not left:
        print("The store is sound: every checksum holds, and all finished work is covered once.")
    elif not tried:
        print("Add --repair to mend what can be mended.")
    elif any(damage.key.startswith("records/") for damage in left):
        print(
            "Records are repaired only from sound inputs, by a kind of device that gives the original bits."
        )


def print_devices(survey: devices.Survey, as_json: bool) -> None:
    chosen, listed = devices.automatic(survey), [*survey.gpus, devices.cpu()]
    budgets = {device: policy.launch_budget(None, device.interactive, None) for device in listed}
    if as_json:
        described = [
            {**vars(d), "auto": d in chosen, "why": devices.why_automatic(survey, d), "launch": budgets[d]}
            for d in listed
        ]
        return print_json(
            {"devices": described, "why_no_gpu": survey.why_none or None, "remedy": survey.remedy or None}
        )
    for device in listed:
        free = "" if device.free_memory is None else f" ({device.free_memory / 2**30:.1f} free)"
        facts = [device.model, f"{device.processors} {'multiprocessors' if device.is_gpu else 'cores'}"]
        facts += [
            f"{device.memory / 2**30:.0f} GiB{free}",
            *[f"{device.temperature} °C"] * bool(device.temperature),
        ]
        lines = [", ".join(facts)]
        if device.is_gpu:
            features = {
                "display": device.display,
                "watchdog": device.watchdog,
                "preemption": device.preemption,
            }
            facts = [name if present else f"no {name}" for name, present in features.items()]
            lines.append(
                ", ".join(
                    [
                        *facts,
                        f"{device.driver_mode} driver",
                        f"compute capability {device.capability}",
                        device.id,
                    ]
                )
            )
        why = ", for its display or watchdog" if device.interactive else ""
        lines.append(
            f"{devices.why_automatic(survey, device)}. Launches take {span_text(budgets[device])}{why}."
        )
        print(f"{device.name:8}" + f"\n{'':8}".join(lines))
    if not survey.gpus:
        print(f"There is no GPU, since {survey.why_none}. {survey.remedy}")
    return None


def _note_if_unfinished(results: Results) -> None:
    if not results._head.finished:
        print(
            f"The campaign is not finished: these records are of {amount(results.done, results.total, results.unit)}.",
            file=sys.stderr,
        )


def _title(campaign: Status | Results) -> str:
    return " ".join([campaign.workload, *(f"{name}={value}" for name, value in campaign.params.items())])


def print_rows(rows: Mapping[str, str]) -> None:
    width = max(map(len, rows))
    for name, text in rows.items():
        print(f"{name:{width}}  {text}".replace("\n", f"\n{'':{width}}  "))


def _value(value: Any, owner: str) -> str:
    if isinstance(value, Best):
        return f"{value.value} at {owner} {value.item}"
    if isinstance(value, list) and value and isinstance(value[0], Best):
        more = [f"and {len(value) - SHOWN_PLACES:,} more (see --json)"] * (len(value) > SHOWN_PLACES)
        return "\n".join([*(_value(best, owner) for best in value[:SHOWN_PLACES]), *more])
    if isinstance(value, np.ndarray):
        if len(value) <= SHOWN_BINS:
            return " ".join(map(str, value))
        used = np.flatnonzero(value)
        where = f" in bins {used[0]} to {used[-1]}, most in bin {value.argmax()}" if len(used) else ""
        return f"{value.sum()} counts{where} (see --json)"
    return "none" if value is None else str(value)
