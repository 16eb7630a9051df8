"""A PTX module as data. Nested scopes are flattened, so within a function each name means one thing."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, NoReturn

from ..errors import WorkloadError

NAME = re.compile(r"(?<![\w$.%])[%$_A-Za-z][\w$]*")
BYTES = {f"{kind}{bits}": bits // 8 for kind in "bus" for bits in (8, 16, 32, 64)}
BYTES |= {"f16": 2, "bf16": 2, "f16x2": 4, "bf16x2": 4, "f32": 4, "f64": 8}
# A call through a pointer is read as one of this name. The pointer and the text of its prototype follow the arguments.
INDIRECT = "$a_function_pointer"
CLUSTER_DIRECTIVES = ("explicitcluster", "reqnctapercluster", "maxclusterrank")


class Source(NamedTuple):
    file: str
    line: int
    cause: str = ""  # At a trap that the rewriter has added: what a thread does that meets it.

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}" if self.file else "an unknown line"


@dataclass(frozen=True)
class Instruction:
    opcode: str  # With its modifiers, as in "ld.global.f32".
    operands: tuple[str, ...] = ()  # Without spaces. Those of `brx.idx` are the index and then each target.
    guard: str = ""  # Such as "%p1" or "!%p1".
    source: Source | None = field(default=None, compare=False)

    def __deepcopy__(self, memo: object) -> "Instruction":
        return self

    @property
    def operation(self) -> str:
        return self.opcode.partition(".")[0]

    @property
    def modifiers(self) -> list[str]:
        return self.opcode.split(".")[1:]

    @property
    def where(self) -> str:
        """For the start of a note. The functions of NVIDIA's libraries come without lines."""
        return str(self.source or "A function of a library")

    def names(self) -> list[str]:
        return NAME.findall(" ".join((self.guard, *self.operands)))

    def renamed(self, names: Mapping[str, str]) -> "Instruction":
        def rename(text: str) -> str:
            return NAME.sub(lambda found: names.get(found[0], found[0]), text)

        return replace(self, operands=tuple(map(rename, self.operands)), guard=rename(self.guard))


class Label(NamedTuple):
    name: str


Statement = Instruction | Label


@dataclass(frozen=True)
class Symbol:
    """A variable or a parameter: anything with a name in memory."""

    space: str  # "global", "const", "shared", "local" or "param".
    name: str
    type: str
    count: int | None = None  # None for a scalar, and 0 for an array whose size is given elsewhere.
    alignment: int = 0
    initial: tuple[str, ...] = ()
    linkage: str = ""
    pointee: str = ""  # What a parameter says of the memory that it points to.

    @property
    def size(self) -> int:
        return BYTES[self.type] * (1 if self.count is None else self.count)


@dataclass
class Function:
    name: str
    is_kernel: bool
    parameters: list[Symbol] = field(default_factory=list)
    results: list[Symbol] = field(default_factory=list)
    directives: dict[str, tuple[str, ...]] = field(default_factory=dict)  # Such as "maxntid".
    registers: dict[str, str] = field(default_factory=dict)  # The type of each.
    variables: list[Symbol] = field(default_factory=list)
    body: list[Statement] = field(default_factory=list)  # Empty if it is defined elsewhere.
    linkage: str = ""
    names_made: int = field(default=0, compare=False)

    def instructions(self) -> Iterator[Instruction]:
        return (one for one in self.body if isinstance(one, Instruction))

    def fresh(self, hint: str) -> str:
        """A name that is new to the function. No compiler's names begin so, and neither can one in C."""
        self.names_made += 1
        return f"$sw_{hint.lstrip('%$').removeprefix('sw_')}_{self.names_made}"

    def register(self, type: str, hint: str = "t") -> str:
        name = self.fresh(hint)
        self.registers[name] = type
        return name


@dataclass
class Module:
    version: tuple[int, int]
    target: str
    variables: list[Symbol] = field(default_factory=list)
    functions: dict[str, Function] = field(default_factory=dict)
    pointed_to: tuple[str, ...] = ()  # The functions whose address is taken anywhere in its source.
    assembler_options: tuple[str, ...] = ()  # Those of its native build.

    @property
    def architecture(self) -> int:
        """Such as 61."""
        return int(re.sub(r"\D", "", self.target))


def code(text: str, source: Source | None = None) -> list[Statement]:
    """Statements that the compiler writes itself: one on each line or before each `;`, with ", " between operands."""
    found: list[Statement] = []
    for statement in filter(None, map(str.strip, re.split(r"[;\n]", text))):
        guard, statement = statement[1:].split(" ", 1) if statement[0] == "@" else ("", statement)
        opcode, _, operands = statement.partition(" ")
        is_label = opcode.endswith(":")
        found.append(
            Label(opcode[:-1])
            if is_label
            else Instruction(opcode, tuple(filter(None, operands.split(", "))), guard, source)
        )
    return found


def integer(text: str) -> int | None:
    """The value of an operand that is an integer constant."""
    found = re.fullmatch(r"(-?)(0[xX][\da-fA-F]+|0[bB][01]+|0[0-7]*|[1-9]\d*)U?", text)
    return found and int(found[1] + re.sub(r"^0(?=\d)", "0o", found[2]), 0)


def refuse(where: Instruction | Source | None, cause: str) -> NoReturn:
    refuse_all([(where.source if isinstance(where, Instruction) else where, cause)])


def refuse_all(refusals: Iterable[tuple[Source | None, str]]) -> NoReturn:
    """Each has a place and a cause."""
    ordered = sorted(set(refusals), key=lambda refusal: (refusal[0] or Source("", 0), refusal[1]))
    lines = [f"{source}: {cause}" if source else cause for source, cause in ordered]
    if len(lines) > 1:
        raise WorkloadError(
            "\n  ".join([f"The kernel cannot be made to pause, for {len(lines)} reasons:", *lines])
        )
    raise WorkloadError(
        f"The kernel cannot be made to pause{', because of' if ordered[0][0] else ':'} {lines[0]}"
    )
