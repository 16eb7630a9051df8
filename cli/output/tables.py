"""Several campaigns in one table."""

import csv
import json
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ...storage.arrays.zarr_metadata import jsonable
from ...storage.studies import Row, table_of

WIDEST_CELL = 40
_FORMULA = re.compile(r"\s*[-+=@]")


def print_table(rows: Sequence[Row], as_csv: bool) -> None:
    """For people, only the parameters that differ. CSV has all, and every digit."""
    if not rows:
        return
    if as_csv:
        table = table_of(rows)
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows(map(_for_spreadsheet, row) for row in [table, *zip(*table.values(), strict=True)])
        return
    shown = differing(rows) | {
        ("campaign", "store"),
        ("campaign", "state"),
        ("campaign", "findings"),
    }
    progress = {("campaign", "done"), ("campaign", "total"), ("campaign", "unit")}
    shown = shown - progress if all(row["campaign", "state"] == "done" for row in rows) else shown | progress
    table = table_of(
        [{key: row[key] for key in row if key in shown or key[0] in ("totals", "summary")} for row in rows]
    )
    numeric = {
        at for at, column in enumerate(table.values()) if any(type(one) in (int, float) for one in column)
    }
    print_columns(
        [list(table), *([*map(_in_brief, row)] for row in zip(*table.values(), strict=True))], numeric
    )


def differing(rows: Sequence[Mapping[Any, Any]]) -> set[Any]:
    """The keys whose values are not the same in all the rows that have them."""
    keys = {key for row in rows for key in row}
    return {key for key in keys if len({repr(row[key]) for row in rows if key in row}) > 1}


def print_columns(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> None:
    """`right` has the columns to align on that side. One that is empty takes no room."""
    rows = [[" ".join(cell.splitlines()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            f"{cell:{'>' if at in right else '<'}{widths[at]}}" for at, cell in enumerate(row) if widths[at]
        )
        print("  ".join(cells).rstrip())


def options_text(options: Mapping[str, Any]) -> list[str]:
    return [
        f"{name}={','.join(value) if isinstance(value, list) else value}"
        for name, value in options.items()
        if value is not None
    ]


def _for_spreadsheet(value: Any) -> Any:
    """A leading apostrophe keeps text from being run as a formula."""
    if isinstance(value, list | tuple | dict):
        return json.dumps(jsonable(value))
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _in_brief(value: Any) -> str:
    if isinstance(value, list | dict):
        return text if len(text := str(value)) <= WIDEST_CELL else f"{text[: WIDEST_CELL - 3]}..."
    return "" if value is None else f"{value:.8g}" if isinstance(value, float) else str(value)
