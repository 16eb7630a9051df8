"""Splits C++ into tokens. Directives are not obeyed, since only the compiler knows which conditions hold."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..graphs import reachable

_COMMENT = r"//(?:\\\n|[^\n])*|/\*.*?\*/"
_QUOTED = r""" "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' """
_TOKEN = re.compile(
    rf"""(?<!\\\n)^(?:[^\S\n]|(?>/\*.*?\*/))*(?P<directive>\#(?:{_COMMENT}|{_QUOTED}|\\\n|[^\n])*)
      | (?P<space>{_COMMENT}|\\?\n|[^\S\n]+)
      | (?:u8|[uUL])?R"(?P<fence>[^\s(]*)\(.*?\)(?P=fence)"
      | {_QUOTED}
      | (?P<name>[A-Za-z_$][\w$]*)
      | \.?\d(?:[eEpP][+-]|'\w|[\w.])*
      | ::|\#\#|->|[<>=!]=|.""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)


class Token(NamedTuple):
    text: str
    start: int
    is_name: bool = False
    is_directive: bool = False

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def tokens(text: str) -> Iterator[Token]:
    for found in _TOKEN.finditer(text):
        if found["directive"]:
            yield Token(found["directive"], found.start("directive"), is_directive=True)
        elif not found["space"]:
            yield Token(found[0], found.start(), bool(found["name"]))


def words(directive: Token) -> list[Token]:
    """What follows its `#`, with places in the whole text."""
    return [one._replace(start=one.start + directive.start + 1) for one in tokens(directive.text[1:])]


def directives(text: str, kind: str) -> Iterator[tuple[Token, list[Token]]]:
    """Each such as `#define`, with what follows that word."""
    for one in tokens(text):
        if one.is_directive and len(parts := words(one)) > 1 and parts[0].text == kind:
            yield one, parts[1:]


def all_tokens(text: str) -> Iterator[Token]:
    """With those in directives, but for the names of headers."""
    for one in tokens(text):
        parts = words(one) if one.is_directive else [one]
        yield from parts if parts and parts[0].text != "include" else []


def replaced(text: str, changes: list[tuple[int, int, str]]) -> str:
    """Each change is a start, an end and the new text. All else keeps its line."""
    pieces, at = [], 0
    for start, end, new in sorted(changes):
        pieces += [text[at:start], new, "\n" * text.count("\n", start, end)]
        at = end
    return "".join([*pieces, text[at:]])


class Macros:
    """Every `#define` of some texts, whatever its conditions."""

    def __init__(self, *texts: str) -> None:
        self._bodies: dict[str, list[list[str]]] = {}
        for text in texts:
            for _, (name, *body) in directives(text, "define"):
                self._bodies.setdefault(name.text, []).append([one.text for one in body])

    def __contains__(self, name: str) -> bool:
        return name in self._bodies

    def bodies(self, name: str) -> list[list[str]]:
        """Each begins with its parameters, if it has any."""
        return self._bodies.get(name, [])

    def within(self, *names: str) -> set[str]:
        """The tokens of their bodies."""
        return {one for name in names for body in self.bodies(name) for one in body}

    def reach(self, texts: Iterable[str]) -> set[str]:
        """These tokens, and all that they could expand to."""
        given = set(texts)
        return given.union(reachable(given & self._bodies.keys(), self.within))
