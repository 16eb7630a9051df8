"""The forms in which all commands print."""

import json
import sys
from collections.abc import Mapping
from typing import Any

from ...storage import Finding, Results, Status
from ...storage.arrays.zarr_metadata import jsonable
from ...storage.schema.manifest import Origin
from ...tasks.loop.progress import count_text, has_no_end

FAILED, BAD_INPUT = 1, 2  # Exit statuses.


def complain(error: object, status: int) -> int:
    print(f"slicewise: {error}", file=sys.stderr)
    return status


def percent(done: int, total: int, unit: str) -> str:
    """Rounded down, so that 100% means done."""
    if has_no_end(total, unit):
        return ""
    return f"{done * 1000 // total / 10 if total else 100:.1f}%"


def amount(done: int, total: int, unit: str = "items") -> str:
    share = percent(done, total, unit)
    return count_text(done, total, unit) + (f" ({share})" if share else "")


def rate_text(rate: float, unit: str = "items") -> str:
    for size, prefix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if rate >= 0.9995 * size:
            return f"{rate / size:.3g}{prefix} {unit}/s"
    return f"{rate:.3g} {unit}/s"


def print_json(value: Any) -> None:
    print(json.dumps(jsonable(value)), flush=True)


def title(campaign: Status | Results) -> str:
    return " ".join(
        [campaign.workload, *(f"{name}={value}" for name, value in campaign.params.items() if value != "")]
    )


def print_rows(rows: Mapping[str, str]) -> None:
    width = max(map(len, rows))
    for name, text in rows.items():
        print(f"{name:{width}}  {text}".replace("\n", f"\n{'':{width}}  "))


def finding_text(finding: Finding) -> str:
    return f"The results may be wrong ({finding.kind}): {finding.message}"


def origin_text(origin: Origin) -> str:
    return f"{origin.store} after {origin.step:,} steps"
