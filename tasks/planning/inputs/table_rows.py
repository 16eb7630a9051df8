"""Parses the rows of a text table with Arrow, and names the line and the cause if one is not like the others."""

import re
from collections.abc import Iterator
from contextlib import suppress
from io import StringIO

import numpy as np
import pyarrow
from pyarrow import compute, csv

from .table_layout import COMMENT, DIGIT, NUMBER, BadLine, Layout, cells_of

TYPES_AND_MARKS = [("int64", ""), ("uint64", ""), ("float64", "."), ("float64", ",")]
# What Arrow needs in place of each. It would read 0xff...ff as -1, so that is made to fail.
SPELLINGS = {"true": "1", "false": "0", "d": "e", "\u2212": "-", "0x": "?", ', "': ',"', '; "': ';"'}
SPACES = {"\t": " ", "  ": " ", " \n": "\n", "\n ": "\n"}
# These two take the line break before their line, since a search for a fixed first character is quick.
COMMENT_LINE = re.compile(rf"(?m)\n{COMMENT.pattern}.*")
EMPTY_ROW = re.compile(r"\n[ \t,;|]*(?=\n)")
TOTAL_LABEL = re.compile(r'(total|sum|mean|average)(?<![a-z]sum)s?[ :"]*([,;|\t\n]| [-\d])')  # Not possum.
DECIMALS_OR_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
# Only a number with such an exponent, or with so many digits, can be beyond the range of float64.
FAR_FROM_ONE = r"(?i)[ed][-+]?0*([2-9]\d\d|[1-9]\d{3})|\d{100}"
NOT_ZERO = re.compile(r"[-+0.]*[1-9]")


class RowParser:
    """Turns blocks of lines into numbers. The first floats fix the decimal `mark` for the rest."""

    def __init__(self, layout: Layout, floats: np.dtype) -> None:
        self.layout, self.mark, self._floats = layout, "", floats

    def numbers(self, block: str, line: int) -> np.ndarray:
        """Of whole lines, of which the first has the number `line`."""
        has_comments = any(sign in block for sign in "#%!/")
        rows = COMMENT_LINE.sub("", f"\n{block}")[1:] if has_comments else block
        if self.layout.labels and (rows != block or TOTAL_LABEL.search(rows.lower())):
            self._refuse_doubtful_labels(block, line)
        had_mark = bool(self.mark)
        values = self._parsed(rows)
        if values is None and self.layout.allows_empty_rows:  # Arrow skips only lines with nothing in them.
            values = self._parsed(EMPTY_ROW.sub("", f"\n{rows}")[1:])
        if values is None:
            raise self._first_fault(block, line)
        may_mark_thousands = self.mark == "," or (self.mark == "." and self.layout.separator == ";")
        if may_mark_thousands and not had_mark:
            self._refuse_thousands(block, line)
        if values.dtype.kind == "f" and self._may_be_out_of_range(values, rows):
            self._refuse_out_of_range(block, line)
        return values

    def _parsed(self, rows: str) -> np.ndarray | None:
        """As the first type that fits, or None unless each line is a row of numbers."""
        layout = self.layout
        if not rows:
            return np.empty((0, len(layout.used)), np.uint8)
        data = pyarrow.py_buffer(_respelled(rows, layout.separator).encode())
        names, used = [str(at) for at in range(layout.width)], [str(at) for at in layout.used]
        empty = {str(at): "null" for at in range(layout.width) if at not in layout.labels}  # Unless used.
        reading = csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names)
        parsing = csv.ParseOptions(delimiter=layout.separator, ignore_empty_lines=layout.allows_empty_rows)
        for kind, mark in [("float64", self.mark)] if self.mark else TYPES_AND_MARKS:
            types = empty | dict.fromkeys(used, kind)
            converting = csv.ConvertOptions(
                column_types=types, include_columns=types, decimal_point=mark or ".", null_values=["", " "]
            )
            with suppress(pyarrow.ArrowInvalid):
                table = csv.read_csv(data, reading, parsing, converting).select(used)
                has_joined_lines = '"' in rows and len(table) != rows.count("\n")
                if has_joined_lines or not len(table) or any(column.null_count for column in table.columns):
                    return None
                self.mark = mark
                return table.to_batches()[0].to_tensor().to_numpy()
        return None

    def _rows(self, block: str, first: int) -> Iterator[tuple[int, list[str]]]:
        for n, line in enumerate(block.split("\n")[:-1], first):
            cells = cells_of(line, self.layout.separator) or [""]
            if not COMMENT.match(line) and (any(cells) or not self.layout.allows_empty_rows):
                yield n, cells

    def _first_fault(self, block: str, first: int) -> BadLine:
        """Arrow names no line, so the block is read again slowly."""
        layout, marks, lines = self.layout, set(self.mark), block.split("\n")
        width, named = layout.width, {*layout.used, *layout.labels}
        for n, cells in self._rows(block, first):
            if lines[n - first].count('"') % 2:
                return BadLine(n, "a quote is not closed. Keep each row on one line.")
            values = [cells[at] for at in layout.used if at < len(cells)]
            if bad := [value for value in values if not NUMBER.fullmatch(value)]:
                return BadLine(n, f"{bad[0]!r:.40} is not a number. {_remedy(bad[0])}")
            if len(cells) != width:
                return BadLine(n, f"the row has a length of {len(cells)}, and the table has {width} columns.")
            if extra := [cell for at, cell in enumerate(cells) if cell and at not in named]:
                return BadLine(n, f"{extra[0]!r:.40} is in a column with no name or no other values.")
            marks |= set("".join(values)) & set(".,")
            if len(marks) > 1:
                return BadLine(n, "the decimal mark changes. Use points throughout, or commas.")
        return BadLine(first, "or below it, a row has stray quotes or white space. Save it as plain CSV.")

    def _refuse_thousands(self, block: str, first: int) -> None:
        """Unless some number shows that the mark is a decimal one, as 0,125 and 1,5 do."""
        doubtful = None
        for n, cells in self._rows(block, first):
            for cell in (cells[at] for at in self.layout.used if self.mark in cells[at]):
                if not DECIMALS_OR_THOUSANDS.fullmatch(cell):
                    return
                remedy = "Save it with decimal points, commas between columns, and no marks for thousands."
                doubtful = doubtful or BadLine(n, f"{cell} may have decimals or thousands. {remedy}")
        if doubtful:
            raise doubtful

    def _may_be_out_of_range(self, values: np.ndarray, rows: str) -> bool:
        """Arrow reads such a number as 0 or inf, and so does a cast to the declared type."""
        suspects = values[_is_zero_or_infinite(values, self._floats)]
        if not _is_zero_or_infinite(suspects, values.dtype).all():
            return True
        return bool(suspects.size) and compute.match_substring_regex(rows, FAR_FROM_ONE).as_py()  # pyright: ignore

    def _refuse_out_of_range(self, block: str, first: int) -> None:
        for n, cells in self._rows(block, first):
            for cell in (cells[at] for at in self.layout.used):
                text = _respelled(cell, "").replace(",", ".")
                if NOT_ZERO.match(text) and _is_zero_or_infinite(np.array(float(text)), self._floats):
                    remedy = "Scale the column, or write inf or 0 if that is what you mean."
                    raise BadLine(n, f"{cell!r:.40} is beyond the range of {self._floats}. {remedy}")

    def _refuse_doubtful_labels(self, block: str, first: int) -> None:
        """Beside a column of text, a total or a comment can pass for a row of data."""
        for n, line in enumerate(StringIO(block), first):
            is_doubtful = COMMENT.match(line) or TOTAL_LABEL.search(line.lower())
            if is_doubtful and self._parsed(line) is not None:
                raise BadLine(n, "the row may be a total or a comment. Remove it, or change its label.")


def _is_zero_or_infinite(values: np.ndarray, floats: np.dtype) -> np.ndarray:
    with np.errstate(all="ignore"):
        held = values.astype(floats, copy=False)
    return (held == 0) | np.isinf(held)


def _respelled(rows: str, separator: str) -> str:
    text = f"\n{rows.lower()}"
    for old, new in (SPELLINGS | SPACES if separator == " " else SPELLINGS).items():
        if all(character in text for character in old):  # Single characters are far quicker to look for.
            while old in text:
                text = text.replace(old, new)
    return text[1:]


def _remedy(cell: str) -> str:
    if DIGIT.search(cell) and not cell.startswith("#"):
        return "Write it like -1234.5e-6: no units, no marks for thousands, and an e before any exponent."
    return "Write nan if it is missing, begin a line of text with '# ', or name other columns, as FILE:x,y."
