"""Leaves out the host code that NVRTC would refuse, where that cannot change what the rest means.

Only whole declarations of a few plain forms go, and an empty namespace takes each of their names. So if what stays
uses such a name after all, or declares it again, it does not compile. A function can also be found by the types of its
arguments, which no namespace prevents. So it goes only if its name is nowhere else.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .program import CProgram, SourceFile
from .tokens import Macros, Token, replaced, tokens, words

_MARKS = {"__device__", "__global__", "__constant__", "__shared__", "__managed__"}
_ACT_ON_WHAT_FOLLOWS = {"_Pragma", "__pragma", "__COUNTER__"}
_HAVE_OTHER_NAMES = {"operator", "enum", "namespace", "explicit"}
_USABLE_ON_DEVICES = {"const", "constexpr", "typedef", "using"}
_ASK_WITHOUT_CALLING = {"decltype", "sizeof", "noexcept", "requires"}
_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}

# A declaration's outline has a letter for each token outside brackets, and an opening bracket for each pair.
_LETTERS = {"struct": "k", "class": "k", "union": "k", "::": ":", ":": "c", "&": "*", "->": ">"}
_TYPE, _DECLARATOR = r"[nsk:<*]*[n<*]", r"n(\[*(=[^,;]+|[{(])?)"
_FUNCTION = re.compile(rf"{_TYPE}(?P<name>n)\(n*(>{_TYPE})?\{{")
_METHOD = re.compile(r"[nk:<*]*(?P<name>n)<?:~?n\(n*(c.*)?\{")
_CLASS = re.compile(r"(n<)?k(?P<name>n)(n?(c[^{]*)?\{)?;")
_VARIABLES = re.compile(rf"{_TYPE}(?P<name>{_DECLARATOR})(,\**{_DECLARATOR})*;")  # Or prototypes, or aliases.
_USING = re.compile(r"nn(:n)*:(?P<name>n);")


@dataclass(eq=False)
class _Declaration:
    tokens: list[Token]  # With any directives among them.
    names: tuple[str, ...] = ()  # Empty if it must stay.
    is_method: bool = False  # Its name is then that of its class, which still declares it.
    is_function: bool = False  # Or it may be one.
    is_the_hosts: bool = False  # A variable that no device code can use, or the body of such a method.


def without_host_code(program: CProgram, wanted: str) -> list[SourceFile]:
    """`wanted` is the code that follows the program. What stays keeps its lines."""
    macros = Macros(program.defines, *(file.text for file in program.files))
    by_file = [[_described(one, macros) for one in _declarations(file.text)] for file in program.files]
    declared = [one for some in by_file for one in some]
    # As in CuPy, a source that launches nothing may leave its functions and variables unmarked.
    is_whole = any(one.names == ("main",) or "<<<" in "".join(_texts(one.tokens)) for one in declared)
    gone = {one for one in declared if one.names}
    if_unnamed = {one for one in gone if not (is_whole and one.is_the_hosts)}
    staying, named, asked = set(declared) - gone, set[str](), macros.reach(_texts(tokens(wanted)))
    while True:
        named |= macros.reach(text for one in staying for text in _texts(one.tokens))
        staying = {one for one in gone & if_unnamed if not (named | asked).isdisjoint(one.names)}
        if "##" in named and named & _ASK_WITHOUT_CALLING:  # A macro may make the name of any function.
            staying |= {one for one in gone if one.is_function and one.names != ("main",)}
        if not staying:
            break
        gone -= staying
    return [
        SourceFile(file.name, replaced(file.text, [cut for one in some if one in gone for cut in _cuts(one)]))
        for file, some in zip(program.files, by_file, strict=True)
    ]


def _declarations(text: str) -> Iterator[list[Token]]:
    """Those outside any class or function. What opens or closes a namespace counts as one."""
    found, outer, depth, at_conditions = list[Token](), list[str](), 0, list[int]()
    every = list(tokens(text))
    for token, following in zip(every, [*_texts(every[1:]), ""], strict=False):
        if token.is_directive:
            # Each branch may open the same bracket.
            kind = _kind(token)
            at_conditions += [depth] if kind.startswith("if") else []
            depth = at_conditions[-1] if kind.startswith("el") and at_conditions else depth
            at_conditions = at_conditions[:-1] if kind == "endif" else at_conditions
            found += [token] if found else []
            continue
        found.append(token)
        outer += [] if depth else [token.text]
        is_scope = token.text == "{" and (
            "namespace" in outer[:2] or outer[1:] in (['"C"', "{"], ['"C++"', "{"])
        )
        depth = 0 if is_scope else max(0, depth + _DEPTH.get(token.text, 0))
        has_value = "=" in outer and "operator" not in outer and outer[0] != "template"
        ends_body = token.text == "}" and (len(outer) == 1 or ("(" in outer and not has_value))
        if not depth and (is_scope or token.text == ";" or (ends_body and following not in (",", "{"))):
            yield found
            found, outer = [], []
    yield found


def _described(whole: list[Token], macros: Macros) -> _Declaration:
    outer = list(_outside_brackets(whole))
    texts, reached = _texts(outer), macros.reach(_texts(whole))
    head = macros.reach(texts)
    outline = "".join(_letter(one) for one in outer)
    forms = _FUNCTION, _METHOD, _CLASS, _VARIABLES, *([_USING] if texts[:1] == ["using"] else [])
    if not (form := next(filter(None, (one.fullmatch(outline) for one in forms)), None)):
        return _Declaration(whole)
    places = [form.start("name")]
    if form.re is _VARIABLES:
        places += [one.end() - 1 for one in re.finditer(r",\**n", outline)]
    names = tuple(texts[place] for place in places)
    # `T x(y);` declares a function or a variable, as `y` may be.
    inside = whole[whole.index(outer[outline.index("(")]) :] if "(" in outline.partition("=")[0] else []
    is_function = form.re is _FUNCTION or (form.re is _VARIABLES and any(one.is_name for one in inside))
    if (
        reached & (_MARKS | _ACT_ON_WHAT_FOLLOWS)
        or head & _HAVE_OTHER_NAMES
        or (head & {"constexpr", "consteval"} and inside)
        or macros.reach(macros.within(*texts)) & {";", "{"}
        or any(name in macros for name in names)
        or any(sum(_DEPTH.get(one, 0) for one in body) for name in reached for body in macros.bodies(name))
        or _texts(whole[:3]) == ["template", "<", ">"]
        or not _has_whole_conditions(whole)
    ):
        return _Declaration(whole)
    if form.re is _METHOD:
        return _Declaration(whole, names, is_method=True, is_the_hosts="auto" not in head)
    is_the_hosts = form.re is _VARIABLES and not is_function and not head & _USABLE_ON_DEVICES
    return _Declaration(whole, names, is_function=is_function, is_the_hosts=is_the_hosts)


def _outside_brackets(whole: list[Token]) -> Iterator[Token]:
    """With each opening bracket. Up to an `=`, those include the angle brackets of templates."""
    depth, angles, has_value = 0, 0, False
    for token in whole:
        if not depth and not angles:
            has_value |= token.text == "="
            yield token
        if not depth and not has_value:
            angles += (token.text == "<") - (token.text == ">")
        depth += _DEPTH.get(token.text, 0)


def _letter(token: Token) -> str:
    if token.text in _LETTERS:
        return _LETTERS[token.text]
    if token.is_name:
        return "n"
    return "s" if token.text[0] == '"' else token.text if token.text in "<([{*=,;~" else "?"


def _has_whole_conditions(whole: list[Token]) -> bool:
    """Whether each `#if` in it also ends in it, with every bracket of each branch, and nothing is included."""
    depth, opened = 0, list[int]()
    for token in whole:
        depth += _DEPTH.get(token.text, 0)
        kind = _kind(token) if token.is_directive else ""
        if kind == "include" or (kind.startswith(("el", "endif")) and opened[-1:] != [depth]):
            return False
        opened += [depth] if kind.startswith("if") else []
        opened = opened[:-1] if kind == "endif" else opened
    return not opened and not depth


def _cuts(one: _Declaration) -> list[tuple[int, int, str]]:
    """Its directives stay, unless they all concern only its own statements."""
    directives = [token for token in one.tokens if token.is_directive]
    for_loops = [token for token in directives if re.match(r"#\s*pragma\s+(omp|unroll)\b", token.text)]
    has_effects = any(
        not _kind(d).startswith(("if", "el", "endif")) for d in directives if d not in for_loops
    )
    first, *rest = [t for t in one.tokens if not (t.is_directive and has_effects) or t in for_loops]
    reserved = "" if one.is_method else " ".join(f"namespace {name} {{}}" for name in one.names)
    return [(first.start, first.end, reserved), *((token.start, token.end, "") for token in rest)]


def _kind(directive: Token) -> str:
    return "".join(_texts(words(directive)[:1]))


def _texts(some: Iterable[Token]) -> list[str]:
    return [one.text for one in some]
