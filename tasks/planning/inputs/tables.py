"""Reads a text table by the rule in docs/inputs.md. CleverCSV finds the separator, and Arrow parses the rows."""

import csv
import re
from bisect import bisect
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import mode

import chardet
import clevercsv
import numpy as np
from pyarrow import csv as arrow
from pyarrow import py_buffer

MOST_TEXT_BYTES, BLOCK_LENGTH = 2**28, 2**20
NUMBER = re.compile(r"(?ai)[-+\u2212]?((\d+,\d+|\d*\.?\d+|\d+\.)([ed][-+]?\d+)?|nan|inf(inity)?)|true|false")
ONE_NUMBER_OR_TWO = re.compile(r"(?i)[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+(e[-+]?\d+)?)?")
SPOILT_VALUE = re.compile(r"(?i)\W*\d.*|[-?*.#]*|#.*[!?]|#?n\W?[adv]\W?|null|none|missing")
COMMENT = re.compile(r"(?m)^ *(?:#+ |#$|#(?=[A-Z]?[a-z])|[%!]|//)(.*)\n?")  # Not #N/A, nor #DIV/0!.
# The end of a label such as Total or Mean.
TOTALS = re.compile(r'(?m)(?:total|sum|mean|average)(?<![a-z]sum)s?[ :"]*(?:[,;|\t]|$| [-\d])')
# What Arrow needs in place of each. It would read 0xff...ff as -1, so that is made to fail.
SPELLINGS = {"true": "1", "false": "0", "d": "e", "\u2212": "-", "0x": "?", ', "': ',"', '; "': ';"'}
SPACES = {"\t": " ", "  ": " ", " \n": "\n", "\n ": "\n"}
FORMS = [("int64", ""), ("uint64", ""), ("float64", "."), ("float64", ",")]  # Types and decimal marks.
REMEDY = "Write numbers like -1234.5e-6, with an e before any exponent, or nan. Begin other lines with #."


@np.errstate(over="raise")
def read_table(path: Path, columns: str, dtype: np.dtype | None) -> np.ndarray:
    if (size := path.stat().st_size) > MOST_TEXT_BYTES:
        raise ValueError(f"it is {size >> 20:,} MiB, and the limit for text is 256 MiB. Use np.save.")
    found = chardet.detect(path.read_bytes(), include_encodings=["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    with path.open(encoding=found["encoding"], errors="replace") as file:
        kind, head = dtype.kind if dtype else "", [*islice(file, 10), *file.readlines(2**16)]
        if mark := re.search(r"\b((failed|unfinished)_after|may_be_wrong)_\w+", "".join(head[:1])):
            raise ValueError(f"its column {mark[0]} is a campaign's warning. Delete it to use the rest.")
        table = TextTable(head, columns.casefold(), kind in ("i", "u"))
        file.seek(0)
        parts, long, line = [], None, len(list(islice(file, table.start))) + 1
        while block := file.read(max(BLOCK_LENGTH, 4096 * table.width)) + file.readline():
            parts.append(table.numbers(block if len(block) > BLOCK_LENGTH else block.rstrip("\n "), line))
            if kind != "f" and not long and (abs(parts[-1]) >= 2**53).any():
                long = kind or re.search(rf"(?<![\d.{table.mark}])\d{{16,}}(?![\d.eE{table.mark}])", block)
            line += block.count("\n")
    if not (values := np.concatenate([part for part in parts if part.size] or [[]])).size:
        raise ValueError("it has no rows under its header.")
    if long and values.dtype.kind == "f":
        raise ValueError("it has floats, and integers with too many digits to be kept among them.")
    return np.atleast_1d(np.asarray(values, dtype if kind == "f" else None).squeeze())


class TextTable:
    """Its rows follow `start` other lines. Their cells are `used`, or are `labels`, or else must be empty."""

    def __init__(self, head: list[str], columns: str, wants_integers: bool) -> None:
        self.separator, self.mark = _separator(head, columns, wants_integers), ""
        rows = {n: self._cells(line) for n, line in enumerate(head) if not COMMENT.match(line)}
        self.start, self.used, self.labels = self._named(head, rows, columns) if columns else _unnamed(rows)
        usual = mode([len(cells) for n, cells in rows.items() if n >= self.start and any(cells)] or [0])
        self.width = max(usual, *(at + 1 for at in (*self.used, *self.labels)))
        self.is_blank_a_cell = self.width == 1 and any(rows[n] and rows.get(n + 1) for n in rows)

    def numbers(self, block: str, first: int) -> np.ndarray:
        """Of some whole lines, of which the first has the number `first`."""
        mark, values = self.mark, self._parsed(block)
        if values is None:
            lines = re.findall(r".*\n", f"{block}\n")
            at = bisect(range(len(lines)), False, key=lambda n: self._parsed("".join(lines[: n + 1])) is None)
            cells = [cell for n, cell in enumerate(self._cells(lines[at]) or [""]) if n in self.used]
            causes = [f"{cell!r:.40} is not a number" for cell in cells if not NUMBER.fullmatch(cell)]
            causes.append("the row is a total, or differs from the others in its length or decimal mark")
            raise ValueError(f"on line {first + at}, {causes[0]}. {REMEDY}")
        if self.mark != mark and (self.mark == "," or self.separator == ";"):
            marked = re.findall(rf"(?<![\w.,])\d*[{self.mark}]\d+[eE]?(?![\d.,])", block)
            if marked and all(re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell) for cell in marked):
                line = first + block.partition(marked[0])[0].count("\n")
                raise ValueError(f"on line {line}, {marked[0]} may have decimals or thousands. Save as 1.5,2")
        return values

    def _parsed(self, block: str) -> np.ndarray | None:
        text = COMMENT.sub("", block) if any(sign in block for sign in "#%!/") else block
        if self.labels and (TOTALS.search(text.lower()) or (text != block and 0 in self.labels)):
            return None
        text = "\n" + text.lower().removesuffix("\n") + "\n" if text else "\n"
        for old, new in (SPELLINGS | (SPACES if self.separator == " " else {})).items():
            while all(one in text for one in old) and old in text:  # One character is quicker to miss.
                text = text.replace(old, new)
        if (values := self._converted(text[1:])) is None and not self.is_blank_a_cell:
            return self._converted(re.sub(r"\n[ \t,;|]*(?=\n)", "", text)[1:])  # Only now, since it is slow.
        return values

    def _converted(self, text: str) -> np.ndarray | None:
        """In the first form that fits. The first floats fix the decimal mark."""
        data, names, used = py_buffer(text.encode()), list(map(str, range(self.width))), set(self.used)
        reading = arrow.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names)
        parsing = arrow.ParseOptions(delimiter=self.separator, ignore_empty_lines=False)
        for kind, mark in [("float64", self.mark)] if self.mark else FORMS if text else []:
            types = {n: kind if at in used else "bool" for at, n in enumerate(names) if at not in self.labels}
            cells = arrow.ConvertOptions(column_types=types, include_columns=types, decimal_point=mark or ".")
            cells.null_values, cells.false_values, cells.true_values = [], [], ["", " "]  # For empty columns.
            with suppress(ValueError):
                table = arrow.read_csv(data, reading, parsing, cells).select([names[at] for at in self.used])
                if len(table) == text.count("\n"):  # Or else a quote has joined two lines.
                    self.mark = mark
                    return table.to_batches()[0].to_tensor().to_numpy()
        return None if text else np.empty(0)

    def _cells(self, line: str) -> list[str]:
        line = line.replace("\t", " ").strip() if self.separator == " " else line
        return list(map(str.strip, next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))))

    def _named(self, head: list[str], rows: dict[int, list[str]], columns: str) -> tuple[int, list, set]:
        """The header is the first line with these names, or else the last such comment at the top."""
        for n in [*rows, *reversed(range(min(rows, default=0)))]:
            cells = self._cells(COMMENT.sub(r"\1", head[n]).casefold())
            names = [columns] if columns in cells else [name.strip() for name in columns.split(",")]
            if all(cells.count(name) == 1 for name in names) and not all(map(NUMBER.fullmatch, cells)):
                last = max(at for at, cell in enumerate(cells) if cell)
                return n + 1, (used := list(map(cells.index, names))), set(range(last + 1)) - set(used)
        raise ValueError(f"no line has each of the names {columns} once. It begins {''.join(head)!r:.200}")


def _unnamed(rows: dict[int, list[str]]) -> tuple[int, list, set]:
    filled = {n: tuple(at for at, cell in enumerate(cells) if cell) for n, cells in rows.items()}
    if not (numeric := [n for n in rows if filled[n] and NUMBER.fullmatch(rows[n][filled[n][0]])]):
        raise ValueError("no line begins with a number. If a column holds text, name the others: FILE:x,y")
    start, used = numeric[0], list(mode(filled[n] for n in numeric))
    # A title does not end in the last column, or else has an empty row between it and a line that does.
    wide = [n for n in rows if n < start and used[-1] <= max(filled[n], default=-1) < len(rows[start])]
    wide = [n for n in wide if () not in map(filled.get, range(n, wide[-1]))]
    for n in wide:
        if not any(map(NUMBER.fullmatch, rows[n])) and not all(map(SPOILT_VALUE.fullmatch, rows[n])):
            if list(filled[n]) != used:
                raise ValueError(f"on line {n + 1}, a column has no name or no values. Name some: FILE:x,y")
            return n + 1, used, set()
    by_pandas = rows[start] == list(map(str, used)) and "." in rows[numeric[-1]][0]
    by_r = rows[start][0] == "1" and len(filled.get(start - 1, ())) == len(used) - 1 > 1
    if not wide and used[1:] and (by_pandas or by_r):
        raise ValueError(f"line {start + 1} may have labels from pandas or R. Give each column a name.")
    return min([*wide, start]), used, set()


def _separator(head: list[str], columns: str, wants_integers: bool) -> str:
    """A space stands for any white space. A single column gets a bar."""
    lines = {line.rstrip(" \t\n;"): n for n, line in enumerate(head, 1) if not COMMENT.match(line)}
    rows = [line for line in lines if re.search(r"\d", line)]
    rows = [line for line in rows if not re.search(r"[^\W\deEdD]", line)] or rows or ["", *lines]
    if (pairs := [row for row in rows if "," in row]) and all(map(ONE_NUMBER_OR_TWO.fullmatch, pairs)):
        if ", " in columns or not (columns or wants_integers):  # "Length, mm" may be one name or two.
            remedy = "Declare the input as integers, or name the columns: FILE:x,y or FILE:x"
            raise ValueError(f"on line {lines[pairs[0]]}, {pairs[0]} could be one number or two. {remedy}")
        return "|" if "," not in columns and columns in map(str.casefold, filter(None, lines)) else ","
    is_spaced = re.search(r"\S +\S", sample := "\n".join(rows[-20:])[: 2**14])
    if is_spaced and "\t" not in sample and all(map(NUMBER.fullmatch, rows[-1].split())):
        return " "
    return getattr(clevercsv.Sniffer().sniff(sample, ",;\t|"), "delimiter", "") or (" " if is_spaced else "|")
