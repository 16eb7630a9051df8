"""The lines of a text table: their cells, and whether they are comments, text or data."""

import csv
import re
from typing import NamedTuple

from .text_numbers import is_number

_SPREADSHEET_ERROR = r"#(?:N/[A-Z]\b|NV\b|[\u00a1\u00bf]?[A-Z\u00c0-\u00de\u0410-\u042f/0]+[!?])"
_LIKE_DATA = re.compile(
    rf"[-+\u2212.,<>($\u20ac\u00a3]*[\d\u221e].*|.* -?\d+[.,]\d+|{_SPREADSHEET_ERROR}|Err:\d+"
    r"|(?i:n/?a|null|none|-?nan\(\w+\)|[-?*#]*)"
)
COMMENT = re.compile(rf"\s*(?!{_SPREADSHEET_ERROR}|#+[,;\t]\W*\d)(?:#+|%+|!+|//+)")


class Row(NamedTuple):
    line: int
    cells: list[str]


def cells_of(line: str, delimiter: str) -> list[str]:
    """Without the empty ones at the end, which spreadsheets add. A space stands for any white space."""
    line = line.rstrip(" \t;")
    line = re.sub(r"[ \t]+", " ", line.strip()) if delimiter == " " else line
    if '"' not in line:
        line = line.partition(" # ")[0]
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def is_text(cells: list[str]) -> bool:
    """Whether they are a title, a header or a footer, and not data that is spoilt."""
    return not any(map(is_number, cells)) and not all(map(_LIKE_DATA.fullmatch, cells))


def is_reading(cells: list[str]) -> bool:
    """Whether they look like what an instrument writes in place of a value, such as OVERLOAD or <LOD."""
    return all(re.fullmatch(r"[<>].*|[A-Z]{2,}", cell) for cell in cells)
