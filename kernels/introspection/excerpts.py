"""The text of a function without the rest of its file, which may hold anything and must not reach a store."""

import ast
import linecache
import re
from collections import defaultdict
from pathlib import Path
from types import FunctionType
from typing import Any

from .canonical import definition_in, first_line
from .references import users_functions

_OF_A_COPY = re.compile(r"( \(copy \w+\))+$")


def written(function: FunctionType) -> Any:
    """Its syntax tree, by the lines that Python holds of its file now, or None."""
    return definition_in("".join(linecache.getlines(function.__code__.co_filename)), function.__code__)


def excerpt(function: FunctionType) -> str:
    """A module that defines it at the same line and column. It is empty if the source cannot be found."""
    if not (node := written(function)):
        return ""
    above, text = "\n" * (first_line(node) - 1), _text(function, node)
    if not node.col_offset:
        return f"{above}{text}\n" if isinstance(node, ast.FunctionDef) or not above else f"({above}{text})\n"
    if isinstance(node, ast.Lambda):
        return f"{above}{'(':{node.col_offset}}{text})\n"
    return f"{above[1:]}if True:\n{text}\n"


def sources(*roots: object) -> dict[Path, str]:
    """The functions that `roots` reach, by the file that each was written in."""
    found = defaultdict[Path, set[tuple[int, str]]](set)
    for function in users_functions(*roots):
        if node := written(function):
            file = Path(_OF_A_COPY.sub("", function.__code__.co_filename))
            found[file].add((first_line(node), _text(function, node)))
    return {
        file: "\n".join(f"# Line {line}\n{text}\n" for line, text in sorted(parts))
        for file, parts in found.items()
    }


def _text(function: FunctionType, node: Any) -> str:
    """With the indentation of a `def`. Python counts columns in bytes."""
    whole = linecache.getlines(function.__code__.co_filename)
    lines = [line.encode() for line in whole[first_line(node) - 1 : node.end_lineno]]
    lines[-1] = lines[-1][: node.end_col_offset]
    return b"".join(lines)[node.col_offset if isinstance(node, ast.Lambda) else 0 :].decode()
