"""Reads the PTX that nvcc, NVRTC and Numba write. It refuses whatever it does not know."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import NoReturn, TypeVar

from .syntax import (
    BYTES,
    CLUSTER_DIRECTIVES,
    INDIRECT,
    NAME,
    Function,
    Instruction,
    Label,
    Module,
    Source,
    Statement,
    Symbol,
    integer,
    refuse,
)

T = TypeVar("T")

MOST_REGISTERS = 2**20
MOST_DEPTH = 50

_TOKEN = re.compile(
    r"""(?P<space>\s+|//[^\n]*|/\*.*?\*/)
      | "[^"\n]*"
      | \d+\.\d*(?:[eE][+-]?\d+)?
      | \.\w+(?:::\w+)*
      | [%$\w][\w$]*(?:\.\w+(?:::\w+)*)*
      | .""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_WORD = re.compile(r"[%$\w]", re.ASCII)
_SPACES = (".global", ".const", ".shared", ".local", ".param")
_LINKAGES = (".visible", ".extern", ".weak", ".common")
_TUNING = ("maxntid", "reqntid", "minnctapersm", "maxnreg", "noreturn", *CLUSTER_DIRECTIVES)
_CLOSING = {"(": ")", "[": "]", "{": "}"}


def parse(text: str, name: str = "the PTX") -> Module:
    """An instruction's source is its line in the program, or in the PTX if that names no program.

    It has none if it belongs to a library that came without lines.
    """
    return _Parser(text, name).module()


def _pointed_to(module: Module) -> tuple[str, ...]:
    functions = module.functions.values()
    moved = {one.operands[-1] for f in functions for one in f.instructions() if one.operation == "mov"}
    moved.update(NAME.findall(" ".join(text for one in module.variables for text in one.initial)))
    return tuple(one.name for one in functions if one.name in moved and not one.is_kernel)


class _Parser:
    def __init__(self, text: str, name: str) -> None:
        self._name, self._tokens, self._lines, line = name, list[str](), list[int](), 1
        for found in _TOKEN.finditer(text):
            if not found["space"]:
                self._tokens.append(found[0])
                self._lines.append(line)
            line += found[0].count("\n")
        self._position = self._scopes = 0
        self._files = {
            int(n): PureWindowsPath(file).name
            for n, file in re.findall(r'^\s*\.file\s+(\d{1,9})\s+"(.*?)"', text, re.MULTILINE)
        }
        self._source: Source | None = None
        self._callers: dict[tuple[int, ...], tuple[int, ...]] = {}

    def module(self) -> Module:
        self._expect(".version")
        if not (version := re.fullmatch(r"(\d+)\.(\d+)", self._take())):
            self._fail("a version")
        self._expect(".target")
        if not re.fullmatch(r"sm_\d+[af]?", target := self._take()):
            self._fail("a target")
        while self._accept(","):
            self._expect("debug")
        self._expect(".address_size", "64")
        module = Module((int(version[1]), int(version[2])), target)
        while self._peek():
            linkage = self._take()[1:] if self._peek() in _LINKAGES else ""
            if self._peek() in _SPACES:
                module.variables += [replace(one, linkage=linkage) for one in self._variables()]
            elif self._peek() in (".entry", ".func"):
                function = self._function(linkage)
                if function.body or function.name not in module.functions:
                    module.functions[function.name] = function
            else:
                self._skip_debugging()
        module.pointed_to = _pointed_to(module)
        return module

    def _skip_debugging(self) -> None:
        if self._accept(".file"):
            self._skip_line()
        elif self._accept(".section") and self._take().startswith(".debug"):
            while self._take() != "}":
                pass
        else:
            self._fail("a variable or a function")

    def _function(self, linkage: str) -> Function:
        is_kernel = self._take() == ".entry"
        results = self._listed("(", self._parameter) if self._peek() == "(" and not is_kernel else []
        function = Function(self._identifier(), is_kernel, results=results, linkage=linkage)
        function.parameters = self._listed("(", self._parameter) if self._peek() == "(" else []
        while self._peek().startswith(".") and self._peek()[1:] in _TUNING:
            name, values = self._take()[1:], []
            while integer(self._peek()) is not None and (
                not values or self._tokens[self._position - 1] == ","
            ):
                values.append(self._take())
                self._accept(",")
            function.directives[name] = tuple(values)
        if not self._accept(";"):
            self._source = None
            function.body = self._scope(function, 0) or [Instruction("ret")]
        return function

    def _scope(self, function: Function, depth: int) -> list[Statement]:
        """What a nested scope declares is renamed, so that it can stand at the function's top."""
        self._expect("{")
        if depth > MOST_DEPTH:
            self._fail("fewer nested scopes")
        self._scopes += 1
        suffix, body, names = f"${self._scopes}" if depth else "", list[Statement](), dict[str, str]()
        tables: dict[str, list[str]] = {}
        while not self._accept("}"):
            if self._peek() == "{":
                body += self._scope(function, depth + 1)
            elif self._accept(".reg"):
                for name, kind in self._registers():
                    function.registers[names.setdefault(name, name + suffix)] = kind
            elif self._peek() in _SPACES:
                for variable in self._variables():
                    function.variables.append(
                        replace(variable, name=names.setdefault(variable.name, variable.name + suffix))
                    )
            elif self._accept(".loc"):
                self._location()
            elif self._accept(".pragma"):
                body.append(Instruction(".pragma", tuple(self._separated(self._string))))
            elif self._peek(1) == ":":
                name = self._identifier()
                self._expect(":")
                if self._accept(".branchtargets"):
                    tables[name] = self._separated(self._identifier)
                elif self._peek() in (".callprototype", ".calltargets"):
                    tables[name] = list(iter(self._take, ";"))
                else:
                    body.append(Label(names.setdefault(name, name + suffix)))
            else:
                body.append(self._instruction(tables))
        return [one.renamed(names) if depth and isinstance(one, Instruction) else one for one in body]

    def _instruction(self, tables: dict[str, list[str]]) -> Instruction:
        source = self._source if self._files else self._here()
        guard = ("!" if self._accept("!") else "") + self._identifier() if self._accept("@") else ""
        if not re.fullmatch(r"[a-z][\w.:]*", opcode := self._take()):
            self._fail("an instruction", back=1)
        while self._peek().startswith("."):
            opcode += self._take()
        operands = [] if self._accept(";") else self._separated(self._operand)
        if opcode.startswith("brx"):
            if len(operands) != 2 or operands[1] not in tables:
                self._fail("an index and a list of targets")
            operands[1:] = tables[operands[1]]
        if opcode.startswith("call") and len(operands) > 2 and not operands[-1].startswith("("):
            *results, pointer, arguments, prototype = operands
            if prototype not in tables:
                self._fail("a call with a prototype")
            operands = [*results, INDIRECT, arguments, pointer, " ".join(tables[prototype])]
        return Instruction(opcode, tuple(operands), guard, source)

    def _operand(self) -> str:
        parts, closing = [], []
        while closing or self._peek() not in (",", ";", "}"):
            part = self._take()
            if part in _CLOSING:
                closing.append(_CLOSING[part])
            elif part in _CLOSING.values() and (not closing or closing.pop() != part):
                self._fail("matching brackets", back=1)
            elif not (_WORD.match(part) or part in "+-|!,)]}") or (
                parts and _WORD.match(part) and _WORD.match(parts[-1])
            ):
                self._fail("an operand", back=1)
            parts.append(part)
        return "".join(parts) or self._fail("an operand")

    def _registers(self) -> list[tuple[str, str]]:
        if (kind := self._take()[1:]) not in (*BYTES, "pred"):
            self._fail("a register of up to 64 bits", back=1)

        def names() -> list[str]:
            name = self._identifier()
            if not self._accept("<"):
                return [name]
            if (count := self._count()) > MOST_REGISTERS:
                self._fail("fewer registers")
            self._expect(">")
            return [f"{name}{number}" for number in range(count)]

        return [(name, kind) for group in self._separated(names) for name in group]

    def _parameter(self) -> Symbol:
        return self._declared(self._kind(".param"))

    def _variables(self) -> list[Symbol]:
        kind = self._kind(self._peek())
        return self._separated(lambda: self._declared(kind))

    def _kind(self, space: str) -> Symbol:
        """All that stands before the name."""
        self._expect(space)
        if self._accept(".attribute"):  # A managed variable is an ordinary one to the kernel.
            self._expect("(", ".managed", ")")
        alignment = self._count() if self._accept(".align") else 0
        if (kind := self._take()[1:]) not in BYTES:
            self._fail("the type of a variable", back=1)
        pointee = ""
        if self._accept(".ptr"):
            pointee = f".ptr {self._take()}" if self._peek() in _SPACES else ".ptr"
            pointee += f" .align {self._count()}" if self._accept(".align") else ""
        return Symbol(space[1:], "", kind, alignment=alignment, pointee=pointee)

    def _declared(self, kind: Symbol) -> Symbol:
        name, extents = self._identifier(), []
        while self._accept("["):
            extents.append(0 if self._peek() == "]" else self._count())
            self._expect("]")
        initial = []
        if self._accept("="):
            initial = self._listed("{", self._operand) if extents else [self._operand()]
        count = (math.prod(extents) or len(initial)) if extents else None
        if any("{" in one for one in initial) or len(initial) > (1 if count is None else count):
            self._fail("a flat list of initial values, which fits")
        return replace(kind, name=name, count=count, initial=tuple(initial))

    def _location(self) -> None:
        """Code that was inlined from a header is put at the user's line that called it."""
        place = self._count(), self._count(), self._count()
        rest = self._skip_line()
        if "inlined_at" in rest:
            caller = tuple(integer(one) or 0 for one in rest[rest.index("inlined_at") + 1 :])
            is_same_file = caller[:1] == place[:1] and caller not in self._callers
            self._callers[place] = place if is_same_file else self._callers.get(caller, caller)
        file, line, *_ = (*self._callers.get(place, place), 0, 0)
        if line and file in self._files:
            self._source = Source(self._files[file], line)

    # Tokens.

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[self._position + ahead] if self._position + ahead < len(self._tokens) else ""

    def _take(self) -> str:
        token = self._peek() or self._fail("more")
        self._position += 1
        return token

    def _accept(self, token: str) -> bool:
        return self._peek() == token and bool(self._take())

    def _expect(self, *tokens: str) -> None:
        for token in tokens:
            if not self._accept(token):
                self._fail(f"`{token}`")

    def _identifier(self) -> str:
        if not NAME.fullmatch(self._peek()):
            self._fail("a name")
        return self._take()

    def _string(self) -> str:
        return self._take() if re.fullmatch(r'"[\w ]*"', self._peek()) else self._fail("a string")

    def _count(self) -> int:
        count = integer(self._take())
        return self._fail("a count", back=1) if count is None else count

    def _separated(self, read: Callable[[], T], end: str = ";") -> list[T]:
        found = [read()]
        while self._accept(","):
            found.append(read())
        self._expect(end)
        return found

    def _listed(self, opening: str, read: Callable[[], T]) -> list[T]:
        self._expect(opening)
        return [] if self._accept(_CLOSING[opening]) else self._separated(read, _CLOSING[opening])

    def _skip_line(self) -> list[str]:
        line, skipped = self._lines[self._position - 1], []
        while self._peek() and self._lines[self._position] == line:
            skipped.append(self._take())
        return skipped

    def _here(self, back: int = 0) -> Source:
        position = min(self._position - back, len(self._lines) - 1)
        return self._source or Source(self._name, self._lines[position] if self._lines else 1)

    def _fail(self, wanted: str, back: int = 0) -> NoReturn:
        found = self._peek(-back)
        refuse(
            self._here(back),
            f"its PTX has {f'`{found[:40]}`' if found else 'ended'} where {wanted} was expected.",
        )
