"""Finds the declarations in a file of C++, and what each declares, from its tokens alone.

This is no parser, so it errs towards too many names. The compiler would not miss an overload, a specialisation or a
data member that was wrongly left out.
"""

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from ..tokens import Macros, Token, tokens, words
from .headers import OF_OTHER_HOSTS

_CLOSING = {"(": ")", "[": "]", "{": "}"}
_CLASSES = ("struct", "class", "union", "enum")
# What follows these in parentheses is not a list of parameters.
_ATTRIBUTES = {
    "__attribute__",
    "__declspec",
    "__launch_bounds__",
    "__maxnreg__",
    "__align__",
    "__builtin_align__",
    "__typeof__",
    "typeof",
    "alignas",
    "decltype",
}
_SPACES = {"__host__", "__device__", "__global__"}
_ACCESS = ("public", "protected", "private")
_NUMBERS = ("bool", "char", "short", "int", "long", "signed", "unsigned", "float", "double")
_AFTER_PARAMETERS = ("const", "volatile", "noexcept", "throw", "override", "final", "&", "->", ";")
_NO_BRACKET = "@"


class Kind(enum.Enum):
    FUNCTION, OPERATOR, VARIABLE, TYPE, OTHER = range(5)


@dataclass
class Declaration:
    tokens: list[Token]
    kind: Kind = Kind.OTHER
    head: set[str] = field(default_factory=set)  # Its words outside any brackets.
    names: set[str] = field(default_factory=set)  # Among these are all that it declares.
    members: list["Declaration"] = field(default_factory=list)
    may_be_data: bool = False  # Though it was taken for a function, as `int (*f)(int);` is.
    is_by_macro: bool = False  # Its name comes from one, as in `SPECIALISE(int) { ... }`.


def code_tokens(text: str, macros: Macros) -> list[Token]:
    """Those of all branches of each `#if`, but for `#if 0` and those for another kind of host.

    Where branches each open or close the same bracket, only the first keeps its brackets.
    """
    found: list[Token] = []
    # For each, the depth at its start, and what to do with its branch.
    conditions: list[tuple[int, str]] = []
    depth = 0
    for token in tokens(text):
        rules = [rule for _, rule in conditions]
        if not token.is_directive:
            if "no brackets" in rules and token.text in "([{}]);":
                token = token._replace(text=_NO_BRACKET)
            if "skip" not in rules:
                depth += (token.text in _CLOSING) - (token.text in _CLOSING.values())
                found.append(token)
            continue
        kind, *rest = [one.text for one in words(token)] or [""]
        if kind in ("if", "ifdef", "ifndef"):
            is_false = rest == ["0"] or (kind != "ifndef" and _is_for_another_host(rest, macros))
            conditions.append((depth, "skip" if is_false else "keep"))
        elif kind.startswith("el") and conditions:
            conditions[-1] = conditions[-1][0], "keep" if depth == conditions[-1][0] else "no brackets"
        elif kind == "endif" and conditions:
            conditions.pop()
    return found


def _is_for_another_host(condition: list[str], macros: Macros) -> bool:
    names = set(condition) - {"defined", "(", ")", "|", "&"}
    return names <= OF_OTHER_HOSTS and not any(name in macros for name in names)


def declarations(code: list[Token], macros: Macros) -> Iterator[Declaration]:
    """Those in namespaces too."""
    at = 0
    while at < len(code):
        texts = [one.text for one in code[at : at + 16]]
        if texts[0] in "};":
            at += 1
        elif texts[0] in _ACCESS and texts[1:2] == [":"]:
            at += 2
        elif opening := _opening_of_scope(texts):
            at += opening
        else:
            found = _declaration(code, at, macros)
            yield found
            at += len(found.tokens)


def _opening_of_scope(texts: list[str]) -> int:
    """How many tokens open a namespace or an `extern "C"` block, if these do."""
    count = texts.index("{") + 1 if "{" in texts else 0
    is_namespace = "namespace" in texts[:2] and not {"using", ";", "="}.intersection(texts[:count])
    return count if is_namespace or (texts[0] == "extern" and count == 3 and texts[1][0] == '"') else 0


def _declaration(code: list[Token], start: int, macros: Macros) -> Declaration:
    made = {code[start].text, *macros.within(code[start].text)}
    # It makes whole declarations, or acts on those that follow.
    if made & {"{", ";"} - {code[start].text} or ("_Pragma" in made and not made & _SPACES):
        end = (
            _after(code, start + 1)
            if [one.text for one in code[start + 1 : start + 2]] == ["("]
            else start + 1
        )
        return Declaration(code[start:end], head={code[start].text})
    head, bodies = list[Token](), list[list[Token]]()
    at, function, has_value = start, "", False
    while at < len(code) and (text := code[at].text) != "}":
        before, following = head[-1].text if head else "", _after(code, at)
        if text == "<" and (before == "template" or (head and head[-1].is_name and before != "operator")):
            at = following if has_value else _after_angles(code, at)
            continue
        head.append(code[at])
        is_operator = any(one.text == "operator" for one in head)
        if text == "(" and not (function or has_value or _is_attribute(before, macros)):
            function = "operator" if is_operator else _qualified(head[:-1])
        has_value |= text == "=" and not (function or is_operator)
        bodies += [code[at + 1 : following - 1]] if text == "{" and not has_value else []
        at = following
        # A constructor's initialisers may have braces too.
        is_body = text == "{" and function and [one.text for one in code[at : at + 1]] not in ([","], ["{"])
        if text == ";" or is_body:
            break
    return _classified(code[start : max(at, start + 1)], head, function, bodies, macros)


def _classified(
    whole: list[Token],
    head: list[Token],
    function: str,
    bodies: list[list[Token]],
    macros: Macros,
) -> Declaration:
    texts, every = {one.text for one in head}, {one.text for one in whole if one.is_name}
    declared = {one.text for one, after in pairwise(head) if one.is_name and after.text in (*"=[,;{:(",)}
    if texts >= {"using", "namespace"}:
        return Declaration(whole, Kind.OTHER, texts)
    if function and "typedef" not in texts:
        return _function(whole, head, function, bool(bodies), macros)
    is_type = texts & {"typedef", "using", "namespace"} or (
        texts & {*_CLASSES} and (bodies or len(head) <= 4)
    )
    if not is_type:
        return Declaration(whole, Kind.VARIABLE, texts, declared)
    members = [] if "enum" in texts else [one for body in bodies for one in declarations(body, macros)]
    tags = {after.text for one, after in pairwise(head) if one.text in _CLASSES}
    return Declaration(
        whole, Kind.TYPE, texts, every if "enum" in texts or function else declared | tags, members
    )


def _function(
    whole: list[Token], head: list[Token], name: str, has_body: bool, macros: Macros
) -> Declaration:
    texts = [one.text for one in head]
    if name == "operator":
        return Declaration(whole, Kind.OPERATOR, set(texts), {name})
    # What follows a colon initialises members.
    signature = texts[: texts.index(":")] if ":" in texts else texts
    called = {one for one, after in pairwise(signature) if after == "(" and not _is_attribute(one, macros)}
    names = {name, *called, *(one.text for one, after in pairwise(whole) if after.text == _NO_BRACKET)}
    is_by_macro = any(one in macros for one in called)
    opening = next(
        at for at, one in enumerate(texts) if one == "(" and not (at and _is_attribute(texts[at - 1], macros))
    )
    inside, after = whole[whole.index(head[opening]) + 1 :][:1], texts[opening + 1 :][:1]
    may_be_data = not has_body and (
        name in _NUMBERS or any(one.text in "*&" for one in inside) or not {*after} <= {*_AFTER_PARAMETERS}
    )
    if is_by_macro or may_be_data:
        body = head[texts.index("{")].start if has_body else whole[-1].end
        names |= {one.text for one in whole if one.is_name and one.start < body}
    return Declaration(whole, Kind.FUNCTION, set(texts), names, [], may_be_data, is_by_macro)


def _qualified(head: list[Token]) -> str:
    """The name that these end with, or the class or namespace that qualifies it."""
    texts = [one.text for one in head if one.text != "~"] or ["?"]
    return texts[-3] if texts[-2:-1] == ["::"] and len(texts) > 2 else texts[-1]


def _is_attribute(name: str, macros: Macros) -> bool:
    return name in _ATTRIBUTES or not _ATTRIBUTES.isdisjoint(macros.within(name))


def _after(code: list[Token], at: int) -> int:
    """The place after a token, or after the brackets that it opens."""
    depth = 0
    for index in range(at, len(code)):
        depth += (code[index].text in _CLOSING) - (code[index].text in _CLOSING.values())
        if depth <= 0:
            return index + 1
    return len(code)


def _after_angles(code: list[Token], at: int) -> int:
    depth, index = 0, at
    while index < len(code) and (text := code[index].text) not in "{};":
        depth, index = depth + (text == "<") - (text == ">"), _after(code, index)
        if not depth:
            return index
    return at + 1
