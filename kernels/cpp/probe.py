"""Asks the compiler for the types of a kernel's parameters and of variables, and for their names in the PTX.

The questions are C++ that follows the program, so NVRTC and nvcc both answer them.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np

from ..errors import WorkloadError
from ..ptx.syntax import BYTES, NAME, Module, integer

T = TypeVar("T")
Answer = Callable[[], T]  # Call it once the probe has read the compiled module.
Members = Mapping[str, "Members"]  # The names of a struct's members that are of interest, each with its own.

PREFIX = "slicewise_answer_"


@dataclass(frozen=True)
class CType:
    kind: str  # Of its parts: NumPy's letter, or as in probe.h. "?" is for bits whose type is not known.
    part: int  # Bytes. A `float4` has parts of 4.
    size: int
    alignment: int = 1
    count: int = 1  # The product of its extents.
    offset: int = 0  # Within its struct.
    target: "CType | None" = None  # Of a pointer.
    members: dict[str, "CType"] = field(default_factory=dict)
    has_others: bool = False  # Whether it is known to have more members than those.
    takes_strides: bool = (
        False  # Whether it points to an array whose strides the kernel is told, as Numba's are.
    )

    @property
    def nbytes(self) -> int:
        return self.size * self.count

    def __str__(self) -> str:
        if self.kind == "p":
            return f"a pointer to {self.target}" if self.target else "a pointer"
        if self.kind in "sv?":
            return {"s": f"a struct of {self.size} bytes", "v": "void", "?": f"{self.size} bytes"}[self.kind]
        number = (
            "char"
            if (self.kind, self.part) == ("c", 1)
            else np.dtype(f"{self.kind.replace('c', 'i')}{self.part}")
        )
        return f"{number}" if self.nbytes == self.part else f"{self.nbytes // self.part:,} of {number}"


class TypeProbe:
    def __init__(self) -> None:
        self._lines, self._answers = list[str](), dict[str, tuple[str, ...]]()

    @property
    def questions(self) -> str:
        return "\n".join([*self._lines, ""])

    @staticmethod
    def header() -> str:
        return Path(__file__).with_name("probe.h").read_text("utf-8")

    def read(self, module: Module) -> None:
        """Takes the answers out of it."""
        for one in module.variables:
            if one.name.startswith(PREFIX):
                self._answers[one.name] = (one.type, *one.initial)
        module.variables = [one for one in module.variables if one.name not in self._answers]
        known = {one.name for one in module.variables if one.space in ("global", "const")}
        for name in [name for name in module.functions if name.startswith(PREFIX)]:
            used = {used for one in module.functions.pop(name).instructions() for used in one.names()}
            self._answers[name] = tuple(used & known)

    def name_of(self, expression: str) -> Answer[str]:
        """Of a kernel. Asking instantiates a template."""
        name = self._fresh()
        self._lines.append(f"SLICEWISE_LOCATE({name}, ({_checked(expression)}))")
        return lambda: NAME.findall(self._answers[name][1].removeprefix("generic"))[-1]

    def name_of_variable(self, variable: str) -> Answer[str]:
        """A kernel takes its address, since that of a `__managed__` one is no constant."""
        name = self._fresh()
        self._lines.append(f"SLICEWISE_REACH({name}, ({_checked(variable)}))")

        def answer() -> str:
            if not self._answers[name]:
                raise WorkloadError(f"{variable} is not a __device__, __constant__ or __managed__ variable.")
            return self._answers[name][0]

        return answer

    def parameter(self, kernel: str, number: int, members: Members) -> Answer[CType]:
        return self.type(f"slicewise_parameter<{number}, decltype({_checked(kernel)})>", members)

    def passed(self, function: str, number: int) -> Answer[CType]:
        """As a wrapper takes that parameter. Past the last it is void."""
        parameter = f"slicewise_parameter<{number}, decltype({_checked(function)})>"
        return self.type(f"slicewise_cast<{parameter}>::slicewise_passed")

    def result(self, function: str) -> Answer[CType]:
        return self.type(f"slicewise_function<decltype({_checked(function)})>::slicewise_result")

    def variable(self, name: str, members: Members) -> Answer[CType]:
        return self.type(f"slicewise_referred<decltype(({_checked(name)}))>", members)

    def type(self, expression: str, members: Members | None = None, offset: str = "0") -> Answer[CType]:
        """`members` are those of it, or of what it points to."""
        own, inner = self._fresh(), self._fresh() + "_target"
        self._lines += [
            f"using {own}_t = {expression}; using {inner}_t = slicewise_target<{own}_t>;",
            f"SLICEWISE_DESCRIBE({own}, {own}_t, {offset}) SLICEWISE_DESCRIBE({inner}, {inner}_t, 0)",
        ]
        asked = {
            name: self.type(f"decltype({inner}_t::{_checked(name)})", nested, f"offsetof({inner}_t, {name})")
            for name, nested in (members or {}).items()
        }

        has_others = self._has_more_members(f"{inner}_t", len(asked)) if asked else lambda: False

        def answer() -> CType:
            whole, found = self._numbers(own), {name: one() for name, one in asked.items()}
            if whole[0] != "p":
                return CType(*whole, members=found, has_others=has_others())
            return CType(*whole, target=CType(*self._numbers(inner), members=found))

        return answer

    def _has_more_members(self, struct: str, count: int) -> Answer[bool]:
        """A plain struct can be made from as many pairs of braces as it has members, and no more."""
        test, braces = f"{self._fresh()}_test", ", ".join(["{}"] * (count + 1))
        self._lines += [
            f"template <class {test}_t> __device__ auto {test}(int) -> decltype({test}_t{{{braces}}}, char());",
            f"template <class {test}_t> __device__ short {test}(...);",
        ]
        found = self.type(f"decltype({test}<{struct}>(0))", offset=f"__is_aggregate({struct})")
        return lambda: found().size == 1 and bool(found().offset)

    def _fresh(self) -> str:
        return f"{PREFIX}{len(self._lines)}"

    def _numbers(self, name: str) -> tuple[str, int, int, int, int, int]:
        kind, *values = self._answers[name]
        data = b"".join((integer(one) or 0).to_bytes(BYTES[kind], "little") for one in values)
        letter, part, size, alignment, count, offset = np.frombuffer(data.ljust(48, b"\0"), "<u8").tolist()
        return chr(letter), part, size, alignment, count, offset


def _checked(expression: str) -> str:
    if not re.fullmatch(r"[A-Za-z_:][\w:<>,*+\- ]*", expression):
        raise WorkloadError(f"{expression!r:.80} is not a name in C++.")
    return expression
