"""Text tables that parse, but may not mean what they parse as."""

import logging
import re
from collections.abc import Sequence
from itertools import pairwise

from .text_rows import COMMENT, Row, cells_of, is_reading

log = logging.getLogger("slicewise")


def refuse_other_readings(heading: Sequence[Row], body: Sequence[Row], delimiter: str, file: str) -> None:
    header, width = heading[-1].cells if heading else [], len(body[0].cells)
    if delimiter == ",":
        _refuse_decimal_commas(header, body)
    for at, name in enumerate(header) if delimiter != " " and len(header) >= width else ():
        if name and at and not any(row.cells[at : at + 1] > [""] for row in body):
            raise ValueError(
                f"the column {name!r:.40} has no values. Remove it, or name the columns to read."
            )
    if len(heading) > 1 and heading[-2].line + 1 == heading[-1].line and is_reading(header):
        raise ValueError(
            f"line {heading[-1].line} could be a header or a missing value. Begin it with #, or write nan."
        )
    _refuse_row_numbers(header, body)
    if not heading and len(body) > 1 and body[0].cells == [str(n) for n in range(width)]:
        doubt = "may be the numbers that pandas writes for a header. Save it with header=False"
        are_floats = all(re.search("[.,n]", cell) for row in body[1:] for cell in row.cells)
        if are_floats and width > 1:
            raise ValueError(f"line {body[0].line} {doubt}, or write it with decimals.")
        if are_floats or width > 1:
            log.warning("Warning: line %d of %s is read as data, but %s if so.", body[0].line, file, doubt)


def _refuse_decimal_commas(header: list[str], body: Sequence[Row]) -> None:
    if all(re.fullmatch(r"[-+]?\d+(,\d+)?", ",".join(row.cells)) for row in body):
        pairs = [row for row in body if len(row.cells) == 2]
        is_odd = len(pairs) < len(body) or any(re.match(r"0\d", row.cells[1]) for row in pairs)
        if pairs and len(header) < 2 and (header or is_odd):
            raise ValueError(
                f"on line {pairs[0].line}, {','.join(pairs[0].cells)} could be one number or two. Save it with "
                "decimal points, or give it a header that names both columns."
            )


def _refuse_row_numbers(header: list[str], body: Sequence[Row]) -> None:
    """pandas leaves their name empty, and R leaves it out."""
    width = len(body[0].cells)
    by_pandas = len(header) == width > 1 and not header[0] and all(header[1:]) and body[0].cells[0]
    by_r = 0 < len(header) == width - 1 and all(row.cells[0] == str(n) for n, row in enumerate(body, 1))
    if by_pandas or by_r:
        remedy = f", or name the columns to read, as FILE:{','.join(header[1:])}" if by_pandas else ""
        raise ValueError(f"its first column has no name, and may only number the rows. Give it one{remedy}.")


def refuse_gaps(
    lines: Sequence[tuple[int, str]],
    heading: Sequence[Row],
    body: Sequence[Row],
    delimiter: str,
    is_one_column: bool,
) -> None:
    """A row of empty cells among the data may be missing values. In a lone column, so may a blank line."""
    rows = [*heading[-1:], *body]
    between = {line for a, b in pairwise(rows) for line in range(a.line + 1, b.line)}
    for number, line in lines:
        is_filler = number in between and (
            not cells_of(line, delimiter) or (is_one_column and not line.strip("#"))
        )
        if is_filler or (number > body[-1].line and line.strip() == '""'):
            raise ValueError(f"line {number} is a row with no values. Remove it, or write nan in it.")
    comments = {number for number, line in lines if number in between and COMMENT.match(line)}
    gaps = (
        [sorted({*range(a.line + 1, b.line)} - comments) for a, b in pairwise(rows)] if is_one_column else []
    )
    if len(set(map(len, gaps))) > 1:  # One after every row is only spacing.
        raise ValueError(
            f"line {max(gaps, key=len)[0]} is blank, which in a single column could be a missing value. Remove it, "
            "or write nan."
        )
