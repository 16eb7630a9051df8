"""From each kind of source to a pausable kernel, whose arguments have been checked."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

from ..cpp.compiling import CompiledModule, compile_program
from ..cpp.probe import CType, TypeProbe
from ..cpp.program import CProgram
from ..errors import Note, WorkloadError, suggest
from ..ptx.addresses import ADDRESSES, Addresses
from ..ptx.assembler import assemble, validate
from ..ptx.floats import has_floats
from ..ptx.lowering.call_graph import reachable_functions
from ..ptx.parser import parse
from ..ptx.rewriter.pausing.memory import MOST_SHARED_BYTES
from ..ptx.rewriter.rewrite import Pausable, make_pausable
from ..ptx.rewriter.survey import USES_AN_ATOMIC
from ..ptx.rounding.approximations import is_approximate
from ..ptx.syntax import BYTES, Module, Symbol
from ..ptx.toolchain import ANY_ARCHITECTURE
from . import numba_kernels
from .bound import BoundKernel, Values, dimensions
from .counters import Holder, counting_lines
from .declaration import SpanKernel, UserKernel
from .packing import Packer, check_elements, members_of
from .values import arrays_in

MOST_VARIABLE_BYTES, MOST_MODULES = 2**31, 64
UNIFORM_FLOATS = 100  # From this architecture on, the assembler may fuse in ways that format 2 did not see.


class ModuleVariable(NamedTuple):
    name: str  # In the PTX.
    type: CType
    is_constant: bool


class Signature(NamedTuple):
    name: str
    entry: str  # The kernel's name in the PTX.
    parameters: list[CType]
    variables: dict[str, ModuleVariable]  # Those that the pass names.
    is_numba: bool = False
    arrays: tuple[Any, ...] = ()  # The kinds of those for which Numba compiled it.

    def arguments(self, values: Values, packer: Packer) -> list[bytes]:
        args = numba_kernels.flattened(values.args) if self.is_numba else values.args
        _check_count(self.name, len(self.parameters), len(args))
        if self.is_numba and _array_kinds(values) != self.arrays:
            raise WorkloadError(
                f"{self.name} is given arrays of other types or layouts than at its first launch."
            )
        return [
            packer.pack(
                value, wanted, f"{'An argument' if self.is_numba else f'Argument {number}'} of {self.name}"
            )
            for number, (value, wanted) in enumerate(zip(args, self.parameters, strict=True), start=1)
        ]

    def check(self, values: Values) -> None:
        self.arguments(values, Packer(lambda array: 0))
        for name, value in values.to_symbols.items():
            Packer(lambda array: 0, lambda array: b"").pack(value, self.variables[name].type, name)
        for name, array in values.from_symbols.items():
            variable = self.variables[name]
            check_elements(array, variable.type, name)
            if variable.is_constant or array.nbytes > variable.type.nbytes:
                problem = "is __constant__" if variable.is_constant else f"is smaller than {array.label}"
                raise WorkloadError(f"`from_symbols` names {name}, which {problem}.")


@dataclass(frozen=True)
class CompiledKernel:
    pausable: Pausable
    cubin: bytes  # It may be empty unless the workload `will_run`.
    signature: Signature
    constants: dict[str, int]  # The size of each `__constant__` variable of its module.
    notes: tuple[Note, ...]
    has_floats: bool
    compiler: str  # With its version, if the source is in C++.
    rounded_otherwise: bool = False  # The rewriter of format 2 may have changed its last bits.
    capability: tuple[int, int] | None = None
    is_launched: bool = True  # If not, it was compiled with no block or arguments, to see what it is.

    def findings(self) -> list[str]:
        pausable, layout = self.pausable, self.pausable.layout
        by_file = groupby(sorted(set(filter(None, pausable.places))), lambda place: place.file)
        lines = "; ".join(f"{file}:{', '.join(str(one.line) for one in places)}" for file, places in by_file)
        size = f" A paused block takes {layout.size:,} bytes, for {math.prod(layout.block)} threads."
        if not self.is_launched:
            where = "can pause. In which loops depends on each launch's block and grid."
        elif pausable.places:
            where = f"can pause at {lines}.{size}"
        else:
            where = "has no long loop, so it pauses between blocks."
        by = f" It was compiled by {self.compiler}." if self.compiler else ""
        return [f"{self.signature.name} {where}{by}", *(note.text for note in self.notes)]


@dataclass(frozen=True)
class UntypedKernel:
    """A `@cuda.jit` kernel of a host step, which cannot be compiled before its arguments are known."""

    name: str
    capability: tuple[int, int] | None
    notes, has_floats, compiler, rounded_otherwise = (), True, "", False

    def findings(self) -> list[str]:
        return [f"{self.name} is compiled at its first launch, when the types of its arguments are known."]


def compile_kernels(
    kernels: Mapping[int, BoundKernel],
    capability: tuple[int, int] | None,
    addresses: Addresses = ADDRESSES,
    will_run: bool = True,
    only: int | None = None,
) -> dict[int, Any]:
    """All, or `only` one. Those with one source and the same options share a module, its variables and its heap."""
    architecture = 10 * capability[0] + capability[1] if capability else ANY_ARCHITECTURE
    groups: dict[object, list[int]] = {}
    for k, kernel in kernels.items():
        groups.setdefault(kernel.program or k, []).append(k)
    if len(groups) > MOST_MODULES:
        raise WorkloadError(
            f"A workload has at most {MOST_MODULES} sources and @cuda.jit kernels, not {len(groups)}."
        )
    compiled = dict[int, Any]()
    for number, group in enumerate(groups.values()):
        if only is not None and only not in group:
            continue
        if not (first := kernels[group[0]]).program and not first.is_launched and only is None:
            compiled[group[0]] = UntypedKernel(first.name, capability)
            continue
        source, signatures = _compile_module([kernels[k] for k in group], architecture)
        heap = max(kernels[k].resources.heap for k in group)
        for k, signature in zip(group, signatures, strict=True):
            if only in (None, k):
                kernel = replace(kernels[k], resources=kernels[k].resources._replace(heap=heap))
                how = architecture, addresses.of_module(number), will_run and kernel.is_launched
                compiled[k] = replace(_made_pausable(kernel, source, signature, *how), capability=capability)
    return compiled


def _made_pausable(
    kernel: BoundKernel,
    source: CompiledModule,
    signature: Signature,
    architecture: int,
    address: int,
    will_run: bool,
) -> CompiledKernel:
    module, block = source.module, kernel.block
    if kernel.is_launched:
        signature.check(kernel.values())
    elif required := module.functions[signature.entry].directives.get("reqntid"):
        block = dimensions("block", [*map(int, required)])
    pausable = make_pausable(
        module,
        signature.entry,
        architecture=architecture,
        grid=kernel.grid,
        block=block,
        variables_at=address,
        dynamic_shared=kernel.shared,
        resources=kernel.resources,
        will_run=will_run,
        samples=_samples(kernel, signature),
        is_sparse=kernel.is_sparse,
    )
    if pausable.variables.size > MOST_VARIABLE_BYTES:
        raise WorkloadError(
            f"The variables of {kernel.name} are over the limit of 2 GiB. Make the largest state."
        )
    constants = {one.name: one.size for one in module.variables if one.space == "const"}
    # The native kernel has been assembled. Only shared memory that is nearly full may keep this one from that.
    if will_run or pausable.layout.shared_bytes > MOST_SHARED_BYTES - 1024:
        cubin = assemble(pausable.ptx, architecture)
    else:
        cubin = b""
        validate(pausable.ptx, architecture)
    harmless = _notes_on_the_counter(kernel, module, signature)
    functions = reachable_functions(module, module.functions[signature.entry])
    uses_floats = has_floats(functions)
    has_approximations = any(is_approximate(one) for function in functions for one in function.body)
    return CompiledKernel(
        pausable,
        cubin,
        signature,
        constants,
        tuple(note for note in (*source.notes, *pausable.notes) if note.text not in harmless),
        uses_floats,
        source.compiler,
        has_approximations or (architecture >= UNIFORM_FLOATS and uses_floats),
        is_launched=kernel.is_launched,
    )


def _samples(kernel: BoundKernel, signature: Signature) -> list[list[bytes]]:
    """If every launch has the same arguments, two packings that differ only in the addresses, which are not known."""
    if not isinstance(kernel.declared, UserKernel) or kernel.declared.args in kernel.launch_functions:
        return []
    packers = Packer(lambda array: 0), Packer(lambda array: int.from_bytes(b"address!", "little"))
    return [signature.arguments(kernel.values(), one) for one in packers]


def _notes_on_the_counter(kernel: BoundKernel, module: Module, signature: Signature) -> set[str]:
    """Where its address goes is found by packing the values with a mark in place of that."""
    if not isinstance(kernel.declared, SpanKernel) or not kernel.declared.counter:
        return set()
    values, counter, mark = kernel.values(), f"s.{kernel.declared.counter}", b"counter!"
    packer = Packer(
        lambda array: int.from_bytes(mark, "little") if array.name == counter else 0, lambda array: b""
    )
    names = [one.name for one in module.functions[signature.entry].parameters]
    given = dict(zip(names, signature.arguments(values, packer), strict=True))
    for name, value in values.to_symbols.items():
        given[signature.variables[name].name] = packer.pack(value, signature.variables[name].type, name)
    holders: set[Holder] = {
        (name, at.start()) for name, data in given.items() for at in re.finditer(mark, data)
    }
    holders |= {
        (signature.variables[n].name, None) for n, one in values.from_symbols.items() if one.name == counter
    }
    return {f"{line}: {USES_AN_ATOMIC}" for line in counting_lines(module, signature.entry, holders)}


def _compile_module(
    kernels: Sequence[BoundKernel], architecture: int
) -> tuple[CompiledModule, list[Signature]]:
    first = kernels[0]
    if not first.program:
        if (values := first.values()).to_symbols or values.from_symbols:
            raise WorkloadError("A @cuda.jit kernel has no variables to set or to read.")
        module, parameters = numba_kernels.compile_kernel(first.declared.kernel, values.args, architecture)
        return CompiledModule(module, []), [
            Signature(first.name, numba_kernels.NAME, parameters, {}, True, _array_kinds(values))
        ]
    if first.program.name.lower().endswith(".ptx"):
        module = parse(first.program.files[0].text, first.program.name)
        note = Note(
            f"{first.program.name} has no types of C++, so only the sizes of the arguments are checked."
        )
        return CompiledModule(module, [note]), [_signature_in_ptx(module, one) for one in kernels]
    return _compile_cuda_c(first.program, kernels, architecture)


def _compile_cuda_c(
    program: CProgram, kernels: Sequence[BoundKernel], architecture: int
) -> tuple[CompiledModule, list[Signature]]:
    probe, asked = TypeProbe(), []
    for kernel in kernels:
        values, name = kernel.values(), kernel.name
        if not name:
            raise WorkloadError(f'Name the kernel too, as "{program.name}:NAME".')
        parameters = [probe.parameter(name, n, members_of(one)) for n, one in enumerate(values.args)]
        variables = {
            key: (probe.name_of_variable(key), probe.variable(key, members_of(one)))
            for key, one in (values.from_symbols | values.to_symbols).items()
        }
        asked.append((probe.name_of(name), parameters, variables))
    source = compile_program(program, probe, architecture)
    module = source.module
    spaces, signatures = {one.name: one.space for one in module.variables}, []
    for kernel, (entry, parameters, variables) in zip(kernels, asked, strict=True):
        if not (function := module.functions.get(entry())) or not function.is_kernel:
            raise WorkloadError(f"{kernel.name} in {program.name} is not a __global__ function.")
        if kernel.is_launched:
            _check_count(kernel.name, len(function.parameters), len(parameters))
        found = {
            key: ModuleVariable(name(), kind(), spaces[name()] == "const")
            for key, (name, kind) in variables.items()
        }
        signatures.append(Signature(kernel.name, entry(), [one() for one in parameters], found))
    return source, signatures


def _signature_in_ptx(module: Module, kernel: BoundKernel) -> Signature:
    entry = _named(
        kernel.name, {name: one for name, one in module.functions.items() if one.is_kernel}, "kernel"
    )
    values, known = kernel.values(), {one.name: one for one in module.variables}
    variables = {key: _named(key, known, "variable") for key in values.from_symbols | values.to_symbols}
    if kernel.is_launched:
        _check_count(kernel.name, len(entry.parameters), len(values.args))
    return Signature(
        kernel.name,
        entry.name,
        [_untyped(one) if one.count is None else CType("?", one.size, one.size) for one in entry.parameters],
        {
            key: ModuleVariable(one.name, _untyped(one), one.space == "const")
            for key, one in variables.items()
        },
    )


def _named(name: str, known: Mapping[str, Any], what: str) -> Any:
    """By its name in the PTX, or in C++ if only one has that."""
    mangled = re.compile("_Z[LN]?" + "".join(f"{len(part)}{re.escape(part)}" for part in name.split("::")))
    found = [name] if name in known else list(filter(mangled.match, known))
    if len(found) != 1:
        raise WorkloadError(
            f"The PTX has {'more than one' if found else 'no'} {what} {name}. {suggest(name, found or known)}"
        )
    return known[found[0]]


def _untyped(symbol: Symbol) -> CType:
    size = BYTES[symbol.type]
    return CType("f" if symbol.type in ("f32", "f64") else "?", size, size, count=symbol.count or 1)


def _array_kinds(values: Values) -> tuple[Any, ...]:
    return tuple(map(numba_kernels.kind_of, arrays_in(values.args)))


def _check_count(name: str, count: int, given: int) -> None:
    if count != given:
        raise WorkloadError(f"{name} takes {count} arguments, and `args` gives {given}.")
