"""Finds the separator, the header and the columns of a text table, from its first lines."""

import csv
import re
from dataclasses import dataclass
from itertools import takewhile
from statistics import mode

import clevercsv

NUMBER = re.compile(
    r"(?ai)[-+\u2212]?((\d+,\d+|\d*\.?\d+|\d+\.)([ed][-+]?\d+)?|nan(\(\w*\))?|inf(inity)?)|true|false"
)
# What follows the # where a spreadsheet has no value to show: ####, #N/A, #NV, #DIV/0!, #¡VALOR!.
SPREADSHEET_ERROR = r"#+(?:[,;|\t]|$)|[^\W\da-z](?![a-z])|n/a|[¡¿]?\w+[!?]"
COMMENT = re.compile(rf"^ *(?:[%!]|//|#(?!{SPREADSHEET_ERROR}))")
# A cell that is likelier a value than a column's name: 5%, $3, ***, #REF!, n/a, Err:502.
BAD_VALUE = re.compile(r"(?i)\W*\d.*|[-?*.#]*|#.*[!?]|#?n\W?[adv]\W?|null|none|missing|err:\d+")
# Lines that may be one number: 1,5 or 1.234,5, and then 1,234.5 or 1 234.
DECIMAL_COMMA = re.compile(r"(?i)[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+(e[-+]?\d+)?)?")
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([, ]\d{3})+([.,]\d+)?")
DIGIT, LETTER = re.compile(r"\d"), re.compile(r"(?i)[^\W\ded]")  # An e or a d may begin an exponent.
NUMBER_ON_NEW_LINE = re.compile(r"\n *[-+]?\.?\d")
NAME_COLUMNS = "name the columns to read, as FILE:x,y or FILE:x"

Rows = dict[int, list[str]]  # The cells of all but comments, by the number of the line on which they end.


class BadLine(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"on line {line}, {cause}")


@dataclass(frozen=True)
class Layout:
    separator: str  # A space stands for any white space.
    first_line: int
    width: int
    used: list[int]  # The columns to read.
    labels: set[int]  # Columns that may hold anything. The rest must be empty.
    allows_empty_rows: bool  # In a single column they are missing values, unless all is double spaced.


def layout_of(head: list[str], columns: str, wants_integers: bool) -> Layout:
    """`columns` has the names that the user gave, with commas between them."""
    lines = {n: line for n, line in enumerate(head, 1) if not COMMENT.match(line)}
    separator = _separator(lines, columns, wants_integers)
    rows = _rows(lines, separator)
    if columns:
        header, used, labels = _named_columns(head, rows, separator, columns)
    else:
        (header, used), labels = _all_columns(rows, separator), set()
    for n, cells in rows.items():
        if n <= header and NUMBER_ON_NEW_LINE.search(" ".join(cells)):
            raise BadLine(n, "a quote ends that has joined rows of numbers to a title. Close it earlier.")
    usual_width = mode([len(cells) for n, cells in rows.items() if n > header and any(cells)] or [0])
    width = max(usual_width, max([*used, *labels]) + 1)
    while header and head[header - 1].rstrip("\n") in missing_rows(separator, width):
        header -= 1  # With no header, the table may begin with those.
    is_double_spaced = not any(rows[n] and rows.get(n + 1) for n in rows)
    return Layout(separator, header + 1, width, used, labels, width > 1 or is_double_spaced)


def missing_rows(separator: str, width: int) -> set[str]:
    """The ways to write a row whose values are all missing. A blank line is none."""
    betweens = {separator, f"{separator.strip(' ')} "}
    return {between.join([cell] * width) for between in betweens for cell in ("", '""')} - {""}


def _rows(lines: dict[int, str], separator: str) -> Rows:
    texts = [line.replace("\t", " ").strip() + "\n" if separator == " " else line for line in lines.values()]
    reader, numbers, rows = csv.reader(texts, delimiter=separator, skipinitialspace=True), list(lines), {}
    for cells in reader:
        rows[numbers[reader.line_num - 1]] = [cell.strip() for cell in cells]
    return rows


def cells_of(line: str, separator: str) -> list[str]:
    return _rows({0: line}, separator)[0]


def _separator(lines: dict[int, str], columns: str, wants_integers: bool) -> str:
    """Judged by the rows of numbers, since a title may hold anything. A single column gets a bar."""
    lines = {n: line.rstrip(" \t\n;") for n, line in lines.items()}
    rows = {n: line for n, line in lines.items() if DIGIT.search(line)} or lines
    if rows and not LETTER.search(rows[max(rows)]):  # No column has text, so lines with text are above.
        rows = {n: row for n, row in rows.items() if not LETTER.search(row)}
    with_commas = [n for n in rows if "," in rows[n]]
    if with_commas and all(DECIMAL_COMMA.fullmatch(rows[n]) for n in with_commas):
        if ", " in columns or not (columns or wants_integers):  # "Length, mm" may be one name or two.
            cause = f"{rows[with_commas[0]]} could be one number or two"
            raise BadLine(with_commas[0], f"{cause}. Declare the input as integers, or {NAME_COLUMNS}.")
        is_whole_header = any(line.casefold() == columns.casefold() for line in lines.values() if line)
        return "|" if is_whole_header and "," not in columns else ","
    sample = list(dict.fromkeys(rows.values()))[-20:]
    text = "\n".join(sample)[: 2**14]
    has_spaces = any(" " in row.strip() for row in sample)
    if has_spaces and "\t" not in text and all(map(NUMBER.fullmatch, sample[-1].split())):
        return " "  # CleverCSV would split these at their decimal commas.
    dialect = clevercsv.Sniffer().sniff(text, ",;\t|")
    return (dialect and dialect.delimiter) or (" " if has_spaces else "|")


def _named_columns(head: list[str], rows: Rows, separator: str, columns: str) -> tuple[int, list, set]:
    """The header is the first line with these names, or else the last such comment at the top."""
    comments = [cells_of(COMMENT.sub("", line), separator) for line in takewhile(COMMENT.match, head)]
    for n, cells in [*rows.items(), *reversed(list(enumerate(comments, 1)))]:
        names = [columns] if _places(columns, cells) else columns.split(",")
        places = [_places(name.strip(), cells) for name in names]
        if all(len(found) == 1 for found in places) and not all(map(NUMBER.fullmatch, cells)):
            used = [found[0] for found in places]
            return n, used, set(range(max(_filled(cells), default=0) + 1)) - set(used)
    raise ValueError(f"no line has each of the names {columns} once. It begins {''.join(head)!r:.200}")


def _places(name: str, cells: list[str]) -> list[int]:
    """Letter case counts only where it tells columns apart, as with t and T."""
    exact = [at for at, cell in enumerate(cells) if cell == name]
    return exact or [at for at, cell in enumerate(cells) if cell.casefold() == name.casefold()]


def _all_columns(rows: Rows, separator: str) -> tuple[int, list[int]]:
    """The last line that is no data, and the columns that have values."""
    data = {n: cells for n, cells in rows.items() if NUMBER.fullmatch(next(filter(None, cells), ""))}
    if not data:
        raise ValueError(f"no line begins with a number. If some columns hold text, {NAME_COLUMNS}.")
    first, used = min(data), mode(_filled(cells) for cells in data.values())
    last_columns = range(used[-1], len(rows[first]))
    wide = [n for n in rows if n < first and max(_filled(rows[n]), default=-1) in last_columns]
    if not wide:
        _refuse_hidden_header(rows, data, separator)
        return first - 1, list(used)
    gap = max((n for n in rows if n < wide[-1] and not any(rows[n])), default=0)
    wide = [n for n in wide if n > gap]  # Above an empty row, even a line as wide as the table is a title.
    header = next((n for n in wide if _has_names(rows[n])), None)
    if header and _filled(rows[header]) != used:
        raise BadLine(header, f"a column has no name or no values. Remove it, or {NAME_COLUMNS}.")
    return header or wide[0] - 1, list(used)


def _refuse_hidden_header(rows: Rows, data: Rows, separator: str) -> None:
    """A table seems to have no header. Its first row may yet be one, and its last title may be none."""
    start = min(data)
    first, last = data[start], data[max(data)]
    counts_columns = len(first) > 1 and first == [str(at) for at in range(len(first))]
    if counts_columns and "." in last[0]:
        raise BadLine(start, "the numbers may be labels from pandas. Give each column a name.")
    line = max((n for n in rows if n < start), default=0)
    title = [cell for cell in rows.get(line, []) if cell]
    if DIGIT.search("".join(title)) and not LETTER.search("".join(title)):
        raise BadLine(line, f"{title[0]!r:.40} may be a damaged row. Mend it, or begin the line with #.")
    joined = [separator.join(cells) for cells in data.values()]
    is_one_column = all(THOUSANDS.fullmatch(row) or DECIMAL_COMMA.fullmatch(row) for row in joined)
    if len(title) == 1 and len(first) > 1 and is_one_column:
        raise BadLine(line, f"one name heads rows like {joined[0]}. Name each column, and mark no thousands.")
    if len(title) > 1 and len(first) == len(title) + 1 and first[0] in ("0", "1"):
        raise BadLine(line, "a name may be missing, above row labels from pandas or R. Name each column.")


def _has_names(cells: list[str]) -> bool:
    return not any(map(NUMBER.fullmatch, cells)) and not all(map(BAD_VALUE.fullmatch, cells))


def _filled(cells: list[str]) -> tuple[int, ...]:
    return tuple(at for at, cell in enumerate(cells) if cell)
