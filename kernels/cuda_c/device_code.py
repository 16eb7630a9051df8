"""A program without its host code, which NVRTC refuses. What is left keeps its lines."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from .declarations import Declaration, Kind, code_tokens, declarations
from .headers import is_for_devices, is_known, standard_library
from .program import File, Program, included
from .tokens import Token, directives, replaced, tokens

_ON_DEVICE = {"__device__", "__global__", "__constant__", "__shared__", "__managed__"}
# Member functions with these are needed by device code, or decide the layout of their class.
_STAYS_A_MEMBER = {"constexpr", "virtual", "default", "delete"}


class DeviceCode:
    """The declarations that some `wanted` text reaches, by name."""

    def __init__(self, program: Program, wanted: str) -> None:
        self._files, self._macros = program.files, defaultdict[str, set[str]](set)
        for text in (program.defines, *(file.text for file in program.files)):
            for _, (name, *body) in directives(text, "define"):
                self._macros[name.text] |= {one.text for one in body}
        self._declared = [list(declarations(code_tokens(file.text), self._macros)) for file in program.files]
        self._kept: dict[int, Declaration] = {}
        self._used = self._reach(one.text for one in tokens(wanted))

    def prelude(self) -> str:
        """What it uses of the standard library."""
        own = {name for one in self._kept.values() for name in one.names if "using" not in one.head}
        return standard_library(self._used - own - self._macros.keys())

    def files(self) -> Iterator[File]:
        for file, declared in zip(self._files, self._declared, strict=True):
            gone = [token for one in declared for token in self._left_out(one, id(one) in self._kept)]
            gone += [one for one, name in _includes(file.text) if not is_for_devices(name)]
            yield File(
                file.name, replaced(file.text, [(one.start, one.end, " " * len(one.text)) for one in gone])
            )

    def unknown_headers(self) -> list[str]:
        """Those that were left out, and are of no library that is known."""
        names = (name for file in self._files for _, name in _includes(file.text))
        return list(dict.fromkeys(name for name in names if not is_for_devices(name) and not is_known(name)))

    def give_up(self, file_name: str, line: int) -> bool:
        """Leave out the declaration with an error in this line, if only a name's chance has kept it."""
        for file, declared in zip(self._files, self._declared, strict=True):
            for one in declared if file.name == file_name else ():
                first, last = (
                    file.text.count("\n", 0, token.start) + 1 for token in (one.tokens[0], one.tokens[-1])
                )
                words = (
                    self._expanded(token.text for token in one.tokens)
                    if first <= line <= last
                    else {"template"}
                )
                # Without a specialisation, its template would silently serve.
                if not words & {*_ON_DEVICE, "template"} and self._kept.pop(id(one), None):
                    return True
        return False

    def _reach(self, roots: Iterable[str]) -> set[str]:
        """Keeps declarations, and returns all the words in them."""
        candidates = [one for declared in self._declared for one in declared if self._may_serve_devices(one)]
        by_name, used = defaultdict[str, list[Declaration]](list), set[str]()
        for one in candidates:
            for name in one.names if one.kind not in (Kind.OPERATOR, Kind.OTHER) else ():
                by_name[name].append(one)
            # A macro can paste any name together.
            by_name["##"] += [one] if self._expanded(one.head) & (_ON_DEVICE - {"__global__"}) else []
        by_name[""] = [one for one in candidates if one.kind in (Kind.OPERATOR, Kind.OTHER)]
        waiting = {"", *self._expanded(roots)}
        while waiting:
            used.add(name := waiting.pop())
            for one in by_name[name]:
                if id(one) not in self._kept:
                    self._kept[id(one)], gone = one, set(self._left_out(one, True))
                    waiting |= self._expanded(token.text for token in one.tokens if token not in gone) - used
        return used

    def _may_serve_devices(self, one: Declaration) -> bool:
        head = self._expanded(one.head)
        if one.kind in (Kind.TYPE, Kind.OTHER) or head & {*_ON_DEVICE, "constexpr"}:
            return True
        return "const" in head and (one.kind == Kind.VARIABLE or not head & {"{", "*", "&"})

    def _left_out(self, one: Declaration, is_kept: bool) -> Iterator[Token]:
        if not is_kept:
            yield from one.tokens
        for member in one.members if is_kept else ():
            is_function = member.kind in (Kind.FUNCTION, Kind.OPERATOR) and not _is_pointer_to_function(
                member
            )
            stays = not is_function or self._expanded(member.head) & {*_ON_DEVICE, *_STAYS_A_MEMBER}
            yield from self._left_out(member, bool(stays) or bool(member.names & self._macros.keys()))

    def _expanded(self, words: Iterable[str]) -> set[str]:
        """With all that they could expand to."""
        found = set(words)
        for name in (waiting := list(found & self._macros.keys())):
            waiting += (new := self._macros[name] - found) & self._macros.keys()
            found |= new
        return found


def _is_pointer_to_function(member: Declaration) -> bool:
    texts = [one.text for one in member.tokens]
    return texts[texts.index("(") + 1 :][:1] == ["*"]


def _includes(text: str) -> Iterator[tuple[Token, str]]:
    return ((directive, included(text, parts)) for directive, parts in directives(text, "include"))
