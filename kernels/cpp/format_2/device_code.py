"""A program without its host code, which NVRTC refuses. What is left keeps its lines."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

from ..program import CProgram, SourceFile, included
from ..tokens import Macros, Token, all_tokens, directives, replaced, tokens
from .declarations import Declaration, Kind, code_tokens, declarations
from .headers import OF_HOSTS, RENAMED, host_macros, is_for_devices, standard_library

_ON_DEVICE = {"__device__", "__global__", "__constant__", "__shared__", "__managed__"}
# Member functions with these are needed by device code, or decide the layout of their class.
_STAYS_A_MEMBER = {"constexpr", "virtual", "default", "delete"}


class DeviceCode:
    """The declarations that some `wanted` text reaches, by name."""

    def __init__(self, program: CProgram, wanted: str) -> None:
        self._files = program.files
        self._macros = Macros(program.defines, *(file.text for file in program.files))
        self._words = [list(all_tokens(file.text)) for file in program.files]
        self._declared = [
            list(declarations(code_tokens(file.text, self._macros), self._macros)) for file in program.files
        ]
        self._on_device = {
            name
            for declared in self._declared
            for whole in declared
            for one in (whole, *whole.members)
            if one.kind == Kind.FUNCTION and "__device__" in self._macros.reach(one.head)
            for name in one.names
        }
        # CuPy takes a function with no mark to be for the device.
        self._has_host_code = any(
            re.search(r"<<<|\bmain\s*\(", file.text)
            or not all(is_for_devices(name) for _, name in _includes(file.text))
            for file in program.files
        )
        self._wanted, self._kept = [one.text for one in tokens(wanted)], dict[int, Declaration]()
        self._used = self._reach(self._wanted)

    def prelude(self) -> str:
        """What it uses of the standard library, and of the macros of the host's compiler."""
        own = {name for one in self._kept.values() for name in _defined_by(one)}
        named = {one.text for found in self._words for one in found}
        used = {name for name in self._used if name not in self._macros}
        return host_macros(named) + standard_library(used, own)

    def files(self) -> Iterator[SourceFile]:
        calls_pow = "pow" not in self._macros and any(
            re.search(r"\bpow\s*\(", file.text) for file in self._files
        )
        for file, found, declared in zip(self._files, self._words, self._declared, strict=True):
            gone = [token for one in declared for token in self._left_out(one, id(one) in self._kept)]
            gone += [one for one, name in _includes(file.text) if not is_for_devices(name)]
            renamed = [one for one in found if one.text in OF_HOSTS] + (_pows(found) if calls_pow else [])
            new = {one.start: (one.end, RENAMED + one.text) for one in renamed}
            new |= {one.start: (one.end, " " * len(one.text)) for one in gone}
            yield SourceFile(
                file.name, replaced(file.text, [(start, *change) for start, change in new.items()])
            )

    def give_up(self, file_name: str, line: int) -> bool:
        """Leave out the declaration with an error in this line, if only a name's chance has kept it."""
        if not self._has_host_code:
            self._has_host_code, self._kept = True, {}
            self._used = self._reach(self._wanted)
            return True
        for file, declared in zip(self._files, self._declared, strict=True):
            for one in declared if file.name == file_name else ():
                first, last = (
                    file.text.count("\n", 0, token.start) + 1 for token in (one.tokens[0], one.tokens[-1])
                )
                if not first <= line <= last:
                    continue
                found = self._macros.reach(token.text for token in one.tokens)
                # Without a specialisation, its template would silently serve.
                if not found & {*_ON_DEVICE, "template"} and self._kept.pop(id(one), None):
                    return True
        return False

    def _reach(self, roots: Iterable[str]) -> set[str]:
        """Keeps declarations, and returns all the words in them."""
        candidates = [one for declared in self._declared for one in declared if self._may_serve_devices(one)]
        by_name, used = defaultdict[str, list[Declaration]](list), set[str]()
        for one in candidates:
            for name in self._macros.reach(one.names) if one.kind not in (Kind.OPERATOR, Kind.OTHER) else ():
                by_name[name].append(one)
            # A macro can paste any name together.
            by_name["##"] += [one] if self._macros.reach(one.head) & (_ON_DEVICE - {"__global__"}) else []
        by_name[""] = [one for one in candidates if one.kind in (Kind.OPERATOR, Kind.OTHER)]
        waiting = {"", *self._macros.reach(roots)}
        while waiting:
            name = waiting.pop()
            used.add(name)
            for one in by_name[name]:
                if id(one) not in self._kept:
                    self._kept[id(one)], gone = one, set(self._left_out(one, True))
                    waiting |= (
                        self._macros.reach(token.text for token in one.tokens if token not in gone) - used
                    )
        return used

    def _may_serve_devices(self, one: Declaration) -> bool:
        head = self._macros.reach(one.head)
        if one.kind in (Kind.TYPE, Kind.OTHER) or head & {*_ON_DEVICE, "constexpr"}:
            return True
        if one.kind != Kind.VARIABLE and not self._has_host_code:
            return True
        if one.is_by_macro and head & {"struct", "class", "union", "enum"}:
            return True
        # Only its first declaration needs the mark. Any other template of that name is the host's.
        is_template = "template" in head and [token.text for token in one.tokens[1:3]] != ["<", ">"]
        if one.kind == Kind.FUNCTION and one.names & self._on_device and not is_template:
            return True
        return "const" in head and (one.kind == Kind.VARIABLE or not head & {"{", "*", "&"})

    def _left_out(self, one: Declaration, is_kept: bool) -> Iterator[Token]:
        if not is_kept:
            yield from one.tokens
        for member in one.members if is_kept else ():
            yield from self._left_out(member, not self._is_for_the_host(member))

    def _is_for_the_host(self, member: Declaration) -> bool:
        head = self._macros.reach(member.head)
        if not self._has_host_code or head & {*_ON_DEVICE, *_STAYS_A_MEMBER}:
            return False
        if member.kind == Kind.VARIABLE:
            return "static" in member.head and "const" not in head
        is_function = member.kind in (Kind.FUNCTION, Kind.OPERATOR)
        return is_function and not member.may_be_data and not member.is_by_macro


def _defined_by(one: Declaration) -> set[str]:
    """Of its names, those that would clash with the standard library's."""
    if one.kind != Kind.TYPE:
        return one.names & {name.text for name, after in pairwise(one.tokens) if after.text in "=["}
    ends = "=" if "using" in one.head else ";,"
    return one.head & {name.text for name, after in pairwise(one.tokens) if after.text in ends}


def _pows(found: list[Token]) -> list[Token]:
    """Each `pow` but those of NVIDIA's libraries. standard.h says why."""
    texts = ["", "", "", "", *(one.text for one in found)]
    return [
        one
        for at, one in enumerate(found)
        if one.text == "pow" and not re.search(r"(thrust|cuda|cuda::std)::$", "".join(texts[at : at + 4]))
    ]


def _includes(text: str) -> Iterator[tuple[Token, str]]:
    return ((directive, included(text, parts)) for directive, parts in directives(text, "include"))
