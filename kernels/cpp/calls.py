"""Gives each `CFunction` a wrapper whose arguments and result are plain 64-bit values, for other code to link with."""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..errors import Note, NoteKind, WorkloadError
from ..ptx.effects import write_through
from ..ptx.floats import has_floats
from ..ptx.instructions import assumes_convergence, callee, is_barrier, member_mask
from ..ptx.lowering.call_graph import reachable_functions
from ..ptx.rewriter.survey import PROVIDED, unordered_atomics
from ..ptx.syntax import INDIRECT, NAME, Function, Instruction, Module, integer
from .compiling import ask_nvrtc, compile_definitions, compile_to_link
from .function import CFunction
from .probe import CType, TypeProbe
from .program import QUESTIONS, CProgram

SYMBOL = "slicewise_wrapper"


class CallSignature(NamedTuple):
    parameters: list[CType]  # Each is a number or a pointer.
    result: np.dtype[Any] | None
    written: frozenset[int] = frozenset()  # The parameters that it may write through.
    notes: tuple[Note, ...] = ()
    has_floats: bool = False


def number_type(kind: CType) -> np.dtype[Any] | None:
    """That of its parts."""
    if kind.kind not in "bciuf":
        return None
    return np.dtype(bool if kind.kind == "b" else f"{kind.kind.replace('c', 'i')}{kind.part}")


class Wrappers:
    """Those of one kernel."""

    def __init__(self, architecture: int, is_of_format_2: bool = False) -> None:
        self._architecture, self._is_of_format_2 = architecture, is_of_format_2
        self._symbols: dict[tuple[CProgram, str, int], str] = {}

    def of(self, function: CFunction, count: int) -> tuple[str, CallSignature]:
        """For a call with so many arguments."""
        program = replace(function._program, is_of_format_2=self._is_of_format_2)
        key = program, function._name, count
        signature = _signature(*key, self._architecture)
        return self._symbols.setdefault(key, f"{SYMBOL}_{len(self._symbols)}"), signature

    def notes(self) -> list[Note]:
        return [note for key in self._symbols for note in _signature(*key, self._architecture).notes]

    def have_floats(self) -> bool:
        return any(_signature(*key, self._architecture).has_floats for key in self._symbols)

    def compiled(self) -> list[bytes]:
        """For the linker to optimise with the kernel. Functions of one program are compiled together."""
        texts: dict[CProgram, str] = {}
        for (program, name, count), symbol in self._symbols.items():
            signature = _signature(program, name, count, self._architecture)
            texts[program] = texts.get(program, "") + _definition(name, symbol, signature)
        return [compile_to_link(program, text, self._architecture) for program, text in texts.items()]


@cache
def _signature(program: CProgram, name: str, count: int, architecture: int) -> CallSignature:
    probe = TypeProbe()
    asked, returned = [probe.passed(name, number) for number in range(count + 1)], probe.result(name)
    ask_nvrtc(program, probe, architecture)
    *parameters, further = (answer() for answer in asked)
    if further.kind != "v" or any(one.kind == "v" for one in parameters):
        raise WorkloadError(
            f"{name} takes {'more' if further.kind != 'v' else 'fewer'} than {count} arguments."
        )
    result = returned()
    for kind in (*parameters, result):
        is_number = (
            number_type(kind) is not None and kind.size == kind.part and (kind.kind, kind.size) != ("f", 2)
        )
        if not (is_number or kind.kind == ("v" if kind is result else "p")):
            raise WorkloadError(
                f"{name} takes or returns {kind}. Call it from a function in C++ that takes only numbers and pointers."
            )
    signature = CallSignature(parameters, number_type(result))
    module, notes, _ = compile_definitions(
        program, _definition(name, SYMBOL, signature), architecture, SYMBOL
    )
    wrapper = module.functions[SYMBOL]
    reached = reachable_functions(module, wrapper)
    _check(name, module, reached)
    pointers = {n: one.name for n, one in enumerate(wrapper.parameters) if parameters[n].kind == "p"}
    notes += [Note(text, NoteKind.NOT_DETERMINISTIC) for one in reached for text in unordered_atomics(one)]
    return signature._replace(
        notes=tuple(notes),
        written=frozenset(n for n, own in pointers.items() if write_through(module, wrapper, [own])),
        has_floats=has_floats(reached),
    )


def _definition(name: str, symbol: str, signature: CallSignature) -> str:
    plain = [{"p": "void*", "f": "double"}.get(one.kind, "long long") for one in signature.parameters]
    parameters = ", ".join(f"{kind} slicewise_{number}" for number, kind in enumerate(plain))
    arguments = ", ".join(
        f"slicewise_cast<slicewise_parameter<{number}, decltype({name})>>::slicewise_from(slicewise_{number})"
        for number in range(len(plain))
    )
    result = "void" if signature.result is None else "double" if signature.result.kind == "f" else "long long"
    return (
        f'extern "C" __device__ {result} {symbol}({parameters}) {{ return ({result}){name}({arguments}); }}\n'
    )


def _check(name: str, module: Module, reached: list[Function]) -> None:
    """Which thread takes an item depends on timing, and only the workload's own results are kept."""
    for function in reached:
        for one in function.instructions():
            if cause := _fault(module, function, one):
                where = f", because of {one.source}" if one.source and one.source.file != QUESTIONS else ""
                raise WorkloadError(f"{name} cannot be called from Python{where}: {cause}")


def _fault(module: Module, function: Function, one: Instruction) -> str:
    names = set(one.names())
    variables = [v for v in (*module.variables, *function.variables) if v.name in names]
    if is_barrier(one) or member_mask(one) or assumes_convergence(one) or "shared" in one.modifiers:
        return "it works together with other threads, which here have other items. Use a KernelPass or a SpanKernel."
    if any(name[0] == "%" and name not in function.registers for name in names):  # A special register.
        return "it depends on which thread calls it, or when. Give it that as an argument."
    if callee(one) == INDIRECT:
        return "it calls through a pointer. Call each function by name."
    if (called := callee(one)) and called not in PROVIDED and not module.functions.get(called, function).body:
        return f"it calls {called}, which is not defined in its source."
    for variable in (v for v in variables if v.space in ("global", "const")):
        if all(integer(value) == 0 for value in variable.initial):
            return f"the variable {variable.name} is all zeros, as if `main` set it. Give it that as an argument."
        points_elsewhere = variable.space == "global" and any(map(NAME.search, variable.initial))
        if points_elsewhere or write_through(module, function, [variable.name]):
            return (
                f"the variable {variable.name} may be set as the program runs. Give it that as an argument."
            )
    return ""
