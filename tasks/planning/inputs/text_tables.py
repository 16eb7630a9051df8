"""Finds the numbers in a CSV file or a text table, among its titles, header, comments and blank rows.

Only what cannot be data is passed over. A row that might be data, and does not parse, is refused with its line.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....kernels.errors import suggest
from .text import read_text
from .text_doubts import refuse_gaps, refuse_other_readings
from .text_numbers import BadCell, is_number, parse_cells
from .text_rows import COMMENT, Row, cells_of, is_reading, is_text

SAMPLED_LINES, HEADER_LINES = 100, 1000
_MARK = re.compile(
    r"\b((failed|unfinished)_after_(items|steps|lanes)\b|may_be_wrong_\w+)"
)  # Of `results --csv`.
_TOTALS = re.compile(r"(?i)(grand |sub)?(totals?|sum|mean|average)\W*")


def read_text_table(path: Path, columns: str, dtype: np.dtype[Any] | None) -> tuple[NDArray[Any], range]:
    """The array, and the lines that it is from. As with np.loadtxt, one row or one column has one dimension.

    `columns` names those that are wanted, with commas between them, or is empty for all.
    """
    lines = [(number, line) for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip()]
    if lines and (mark := _MARK.search(lines[0][1])):
        raise ValueError(
            f"its column {mark[0]} says that it is from a campaign which is not done, or may be wrong. "
            "To use it all the same, delete that column."
        )
    content = [(number, line) for number, line in lines if not COMMENT.match(line)]
    delimiter = _delimiter([line.rstrip(" \t;") for _, line in content[-SAMPLED_LINES:]])
    rows = [row for number, line in content if (row := Row(number, cells_of(line, delimiter))).cells]
    is_one_column = bool(rows) and len(rows[-1].cells) == 1 and path.suffix.lower() in (".csv", ".tsv")
    if columns:
        heading, body = _named_columns(columns, lines, rows, delimiter)
    else:
        heading, body = _heading_and_body(rows)
        refuse_other_readings(heading, body, delimiter, path.name)
    refuse_gaps(lines, heading, body, delimiter, is_one_column)
    for row in body:
        if len(row.cells) != len(body[0].cells):
            raise ValueError(
                f"line {row.line} ends after cell {len(row.cells)}, and line {body[0].line} after cell "
                f"{len(body[0].cells)}. Write nan where a value is missing."
            )
    used = [at for at in range(len(body[0].cells)) if columns or any(row.cells[at] for row in body)]
    cells = [row.cells[at] for row in body for at in used]
    try:
        values = parse_cells(cells, delimiter == ";", dtype)
    except BadCell as bad:
        line, cell = body[bad.index // len(used)].line, cells[bad.index]
        raise ValueError(f"on line {line}, {f'{cell!r:.40}' if cell else 'an empty cell'} {bad}") from None
    return np.atleast_1d(values.reshape(len(body), len(used)).squeeze()), range(
        body[0].line, body[-1].line + 1
    )


def _delimiter(lines: Sequence[str]) -> str:
    """A space stands for any white space."""
    numeric = [line for line in lines if re.search(r"\d", line)]
    numeric = [line for line in numeric if not re.search(r"[^\W\d_]{2}", line)] or numeric
    for mark in ";\t|":
        if 2 * sum(mark in line for line in numeric) > len(numeric):
            return mark

    def share_of_numbers(mark: str) -> float:
        cells = [cell for line in numeric for cell in cells_of(line, mark) if cell]
        return sum(map(is_number, cells)) / max(1, len(cells))

    has_only_spaces = any(len(line.split()) > 1 for line in numeric) and not any(
        "," in line for line in numeric
    )
    return max(" ," if has_only_spaces else ", ", key=share_of_numbers)


def _heading_and_body(rows: Sequence[Row]) -> tuple[Sequence[Row], Sequence[Row]]:
    start = next((n for n, row in enumerate(rows) if all(is_number(c) for c in row.cells if c)), None)
    if start is None:
        raise ValueError(_why_no_row(rows))
    for row in reversed(rows[:start]):
        if is_text(row.cells):
            break
        if len(row.cells) == len(rows[start].cells) or is_number(row.cells[0]):
            cell = next(cell for cell in row.cells if cell and not is_number(cell))
            raise ValueError(
                f"line {row.line} looks like data, but {cell!r:.40} is not a number. If it is a header, begin it "
                "with #. Write nan where a value is missing."
            )
    stop, width = len(rows), len(rows[start].cells)
    while is_text(rows[stop - 1].cells) and len(rows[stop - 1].cells) != width:  # A footer.
        stop -= 1
    return rows[:start], rows[start:stop]


def _why_no_row(rows: Sequence[Row]) -> str:
    mixed = next((n for n in reversed(range(len(rows))) if any(map(is_number, rows[n].cells))), None)
    if mixed is None:
        shown = f" Line {rows[-1].line} begins with {rows[-1].cells[0]!r:.40}." if rows else ""
        return f"it holds no table of numbers.{shown}"
    row = rows[mixed]
    header = next((one.cells for one in reversed(rows[:mixed]) if is_text(one.cells)), [])
    names = [name for name, cell in zip(header, row.cells, strict=False) if name and is_number(cell)]
    cell = next(cell for cell in row.cells if cell and not is_number(cell))
    remedy = f"Name the columns to read, as FILE:{','.join(names)}." if names else "Remove that column."
    return f"each row has text in it, such as {cell!r:.40} on line {row.line}. {remedy}"


def _named_columns(
    columns: str, lines: Sequence[tuple[int, str]], rows: Sequence[Row], delimiter: str
) -> tuple[list[Row], list[Row]]:
    header, wanted = _header(columns, lines, delimiter)
    heading, chosen, width = [header], [], len(header.cells)
    for number, (line, cells) in enumerate(row for row in rows if row.line > header.line):
        picked = [cells[at] if at < len(cells) else "" for at in wanted]
        if number == 0 and is_text(cells) and is_text(picked) and not is_reading(picked):  # The units.
            heading.append(Row(line, cells))
            continue
        if len(cells) > width or (delimiter == " " and len(cells) < width):
            raise ValueError(f"line {line} has {len(cells)} cells, and the header {width}.")
        if not any(map(is_number, picked)):
            raise ValueError(f"line {line} has no number under {columns}. Remove it, or write nan there.")
        if line == rows[-1].line and any(map(_TOTALS.fullmatch, cells)):
            raise ValueError(f"line {line} seems to hold totals, and not data. Remove it.")
        chosen.append(Row(line, picked))
    for line, text in lines if 0 not in wanted else ():
        cells = cells_of(text, delimiter) if line > header.line and COMMENT.match(text) else []
        if len(cells) == width and not is_text(cells):
            raise ValueError(f"line {line} could be a comment or a row. Remove it, or quote its first cell.")
    if not chosen:
        raise ValueError(f"it has no rows under the header on line {header.line}.")
    return heading, chosen


def _header(columns: str, lines: Sequence[tuple[int, str]], delimiter: str) -> tuple[Row, list[int]]:
    """The last line with these names above the numbers, which may be a comment, and where they are in it."""
    known: list[str] = []
    found = None
    for number, line in lines[:HEADER_LINES]:
        cells = cells_of(line, delimiter)
        # A # that has a cell to itself names a column of row numbers.
        if (marker := COMMENT.match(line)) and (delimiter == " " or cells[:1] != [marker[0].strip()]):
            cells = cells_of(line[marker.end() :], delimiter)
        if found and not marker and not is_text(cells):
            break
        names = [columns] if columns in cells else [name.strip() for name in columns.split(",")]
        if all(name in cells for name in names) and not all(map(is_number, cells)):
            if twice := [name for name in names if cells.count(name) > 1]:
                raise ValueError(f"line {number} has two columns named {twice[0]}.")
            found = Row(number, cells), [cells.index(name) for name in names]
        known += filter(None, cells) if is_text(cells) else ()
    if found:
        return found
    missing = next((name for name in map(str.strip, columns.split(",")) if name not in known), columns)
    raise ValueError(
        f"it has no column {missing}. {suggest(missing, known) if known else 'It has no header.'}"
    )
