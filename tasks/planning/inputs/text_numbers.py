"""Numbers as spreadsheets and instruments write them. A table uses one decimal mark throughout.

The cells are searched as the lines of one text, which is many times quicker than one by one.
"""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

_GAPS = " '\u00a0\u2009\u2019\u202f"  # These can only separate thousands.
_MINUS = "\u2212"


def _number(decimal: str, thousands: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{_GAPS}][0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[ed][-+{_MINUS}]?[0-9]+)?"
    return rf"(?i:[-+{_MINUS}]?(?:{digits}|nan|inf|infinity)|true|false)"


_WITH_POINT, _WITH_COMMA = _number(".", ","), _number(",", ".")
_EITHER = re.compile(f"{_WITH_POINT}|{_WITH_COMMA}")


class BadCell(ValueError):
    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


def is_number(cell: str) -> bool:
    return bool(_EITHER.fullmatch(cell))


def parse_cells(cells: Sequence[str], may_use_commas: bool, dtype: np.dtype[Any] | None) -> NDArray[Any]:
    """Integers if all are written so, or `dtype` is of integers, and otherwise floats.

    `may_use_commas` says that the table comes from where the decimal mark is usually a comma.
    """
    text = _plain("\n".join(cells).lower(), may_use_commas)
    lines, kind = text.split("\n"), dtype.kind if dtype else ""
    if (word := _first("true|false", text)) is not None:
        if _first_other_than("true|false", text) is not None:
            raise BadCell(word, "stands among numbers. Write 1 or 0.")
        return np.array(lines) == "true"
    if kind in ("i", "u") or (not kind and _first("[.ein]", text) is None):
        return _integers(lines)
    with np.errstate(over="ignore"):
        values = np.array(lines, np.float64).astype(dtype if kind == "f" else np.float64)
    for index in np.flatnonzero(abs(values) >= 2**53).tolist():
        if np.isinf(values[index]) and "inf" not in lines[index]:
            raise BadCell(index, f"is too large for {values.dtype}.")
        if not kind and lines[index].lstrip("+-").isdigit() and int(lines[index]) != int(values[index]):
            raise BadCell(index, "has too many digits to be kept among floats.")
    return values


def _plain(text: str, may_use_commas: bool) -> str:
    """As Python writes numbers."""
    not_point, mark = _first_other_than(_WITH_POINT, text), _first("[,.]" if may_use_commas else ",", text)
    not_comma = 0 if mark is None else _first_other_than(_WITH_COMMA, text)
    if mark is not None and not_point is None and not_comma is None:
        raise BadCell(
            mark,
            "could have decimals or thousands, and no other cell tells which. Save the table with decimal points, "
            "no marks for thousands, and commas between the columns.",
        )
    if not_point is not None and not_comma is not None:
        if (other := _first_other_than(_EITHER.pattern, text)) is None:
            raise BadCell(max(not_point, not_comma), "has another decimal mark than the cells before it.")
        raise BadCell(other, "is not a number. Write nan where a value is missing.")
    marks = {",": None} if not_point is None else {".": None, ",": "."}
    return text.translate(str.maketrans({**marks, **dict.fromkeys(_GAPS), _MINUS: "-", "d": "e"}))


def _integers(cells: list[str]) -> NDArray[Any]:
    values = []
    for index, cell in enumerate(cells):
        number = Decimal(cell)
        if not number.is_finite() or not -(2**63) <= number < 2**64 or number != number.to_integral_value():
            raise BadCell(index, "is not an integer of up to 64 bits.")
        values.append(int(number))
    if (greatest := max(values)) >= 2**63 and min(values) < 0:
        raise BadCell(values.index(greatest), "fits in no integer type that also holds the negative cells.")
    return np.array(values, np.uint64 if greatest >= 2**63 else np.int64)


def _first(pattern: str, text: str) -> int | None:
    """The index of the first cell that holds it."""
    found = re.search(pattern, text, re.MULTILINE)
    return text.count("\n", 0, found.start()) if found else None


def _first_other_than(pattern: str, text: str) -> int | None:
    return _first(f"^(?!(?:{pattern})$)", text)
