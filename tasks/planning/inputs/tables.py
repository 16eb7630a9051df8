"""Reads a text table by the rule in docs/data.md. It takes a block at a time, so that memory stays small."""

import re
from collections.abc import Iterator
from itertools import islice, takewhile
from pathlib import Path
from typing import TextIO

import chardet
import numpy as np

from .table_layout import COMMENT, BadLine, Layout, layout_of, missing_rows
from .table_rows import RowParser

MOST_TEXT_BYTES, BLOCK_LENGTH = 2**28, 2**20
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"]
LONG_INTEGER = re.compile(r"(?<![\d.])\d{16,}(?![\d.eE])")
CAMPAIGNS_WARNING = re.compile(r"\b((failed|unfinished)_after|may_be_wrong)_\w+")


def read_table(path: Path, columns: str, dtype: np.dtype | None) -> np.ndarray:
    if (size := path.stat().st_size) > MOST_TEXT_BYTES:
        raise ValueError(f"it is {size >> 20:,} MiB, and the limit for text is 256 MiB. Use np.save.")
    kind = dtype.kind if dtype else None
    encoding = chardet.detect(path.read_bytes(), include_encodings=ENCODINGS)["encoding"]
    with path.open(encoding=encoding, errors="replace") as file:
        layout = layout_of(_head(file), columns, wants_integers=kind in ("i", "u"))
        parser = RowParser(layout, dtype if dtype and kind in ("f", "c") else np.dtype(float))
        parts, has_long_integers = [], False  # Float64 would round those.
        for line, block in _blocks(file, layout):
            parts.append(parser.numbers(block, line))
            if kind != "f" and not has_long_integers and (abs(parts[-1]) >= 2**53).any():
                digits = block.replace(parser.mark or ".", ".")
                has_long_integers = bool(kind or LONG_INTEGER.search(digits))
    if not any(part.size for part in parts):
        raise ValueError("it has no rows under its header.")
    values = np.concatenate(parts, dtype=dtype if kind == "f" else None)
    if has_long_integers and values.dtype.kind == "f":
        raise ValueError("it has floats, and integers with too many digits to be kept among them.")
    return np.atleast_1d(values.squeeze())


def _head(file: TextIO) -> list[str]:
    """Enough lines to reach the numbers."""
    comments = len(list(takewhile(COMMENT.match, file)))
    file.seek(0)
    head = [*islice(file, comments + 10), *file.readlines(2**16)]
    if head and (warning := CAMPAIGNS_WARNING.search(head[0])):
        raise ValueError(f"its column {warning[0]} is a campaign's warning. Delete it to use the rest.")
    return head


def _blocks(file: TextIO, layout: Layout) -> Iterator[tuple[int, str]]:
    """Runs of whole lines, each with the number of its first."""
    file.seek(0)
    line, length = layout.first_line, max(BLOCK_LENGTH, 4096 * layout.width)
    for _ in range(line - 1):
        file.readline()
    while block := file.read(length) + file.readline():
        _refuse_missing_rows(block, line, layout)
        if len(block) < length or not block.endswith("\n"):
            block = block.rstrip("\n \x1a") + "\n"  # DOS ends a file with Ctrl+Z.
        if block != "\n":
            yield line, block
        line += block.count("\n")


def _refuse_missing_rows(block: str, first: int, layout: Layout) -> None:
    """To skip one would move all the rows after it, and to read it would add one to a spreadsheet's."""
    text, rows = f"\n{block}\n", missing_rows(layout.separator, layout.width)
    # Single characters are far quicker to look for.
    possible = [row for row in rows if all(character in text for character in set(row))]
    if found := [place for row in possible if (place := text.find(f"\n{row}\n")) >= 0]:
        cause = "all the cells are empty, which pandas writes for NaN and a spreadsheet for no row at all."
        remedy = 'Write nan in each, as to_csv(na_rep="nan") does, or delete the line.'
        raise BadLine(first + text.count("\n", 0, min(found)), f"{cause} {remedy}")
