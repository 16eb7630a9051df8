"""A program's modules: what each holds, and its kernels made pausable. All that is slow is cached, or in a thread."""

import hashlib
import math
import os
import struct
import subprocess
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import accumulate, count
from typing import Any, NamedTuple, TypeVar

from ...cache import cached
from ...errors import Note, ResultError, WorkloadError
from ...ptx.addresses import Dimensions
from ...ptx.assembler import assemble, assembler_key
from ...ptx.floats import has_floats
from ...ptx.lowering import heap
from ...ptx.lowering.call_graph import keep_reached, reachable_functions
from ...ptx.lowering.steps import Resources, prepare
from ...ptx.parser import parse
from ...ptx.printer import to_text
from ...ptx.rewriter.pointers import stores_constant_pointers
from ...ptx.rewriter.rewrite import Pausable, make_pausable
from ...ptx.rewriter.survey import survey
from ...ptx.rewriter.variables import Variables, relocate, unmovable
from ...ptx.syntax import Function, Instruction, Module, Source, refuse_all
from ...ptx.toolchain import nvrtc_key
from ..process import Process
from . import fatbin
from .executable import separate
from .executable.assertions import Assertion, assertions_in
from .state import NotYet

T = TypeVar("T")
MOST_JOBS = 6
# The address of a fatbin. If that was linked from others, a list of theirs follows, which ends with a zero.
_WRAPPER, _LINKED, _ADDRESS = struct.Struct("<4xIQQ"), 2, struct.Struct("<Q")


class KernelFacts(NamedTuple):
    sizes: tuple[int, ...]  # Of its parameters.
    constants: tuple[str, ...]  # Those that it may read.
    assertions: dict[Source | None, Assertion | None]
    has_system_atomics: bool
    most_threads: float  # By its launch bounds.
    pointers: tuple[int, ...]  # Where its arguments, without padding, have one that it follows.
    allocates: bool


class ModuleContents(NamedTuple):
    architecture: int
    kernels: dict[str, KernelFacts]
    # The offset and size of each variable. Constants come last, and a kernel is given a copy of them.
    places: dict[str, tuple[int, int]]
    constants: frozenset[str]
    size: int


class PtxModule:
    """If it `is_linked`, its `parts` were compiled apart."""

    def __init__(self, parts: Sequence[str], architecture: int, is_linked: bool = False) -> None:
        self._parts = [one for one in parts if one] or [""]
        self._architecture, self._is_linked = architecture, is_linked
        self._key = "program", is_linked, *(hashlib.sha256(one.encode()).hexdigest() for one in self._parts)

    @property
    def ptx(self) -> str:
        return self._parts[0] if len(self._parts) == 1 else to_text(separate.joined(self._parsed_parts))

    @cached_property
    def contents(self) -> ModuleContents:
        return cached([*self._key, "contents"], self._contents)

    def initial(self, address: int) -> dict[str, bytes]:
        """What its variables begin with, before their zeros, if they lie from this address."""

        def make() -> dict[str, bytes]:
            plain, constant = _laid_out(self._parsed, address)
            return plain.initial | constant.initial

        return cached([*self._key, "initial", address], make)

    def rewritten(
        self,
        name: str,
        block: Dimensions,
        shared: int,
        is_flat: bool,
        is_sparse: bool,
        address: int,
        resources: Resources,
    ) -> tuple[Pausable, bytes]:
        """With its machine code."""

        def make() -> tuple[Pausable, bytes]:
            module, doubts = self._as_built(name)
            pausable = make_pausable(
                self._for_kernel(module, name),
                name,
                architecture=self._architecture,
                grid=(0, 1, 1) if is_flat else (0, 0, 0),
                block=block,
                variables_at=address,
                dynamic_shared=shared,
                resources=resources,
                is_sparse=is_sparse,
            )
            pausable = replace(pausable, notes=(*pausable.notes, *doubts))
            return pausable, assemble(pausable.ptx, self._architecture)

        how = name, block, shared, is_flat, is_sparse, address, resources, self._architecture
        return cached([*self._key, assembler_key(), nvrtc_key(), *how], make)

    def check(self, name: str) -> None:
        """Raises what can be known to be refused without a launch's shape."""
        module = self._for_kernel(self._parsed, name)
        survey(module, module.functions[name])

    def _as_built(self, name: str) -> tuple[Module, list[Note]]:
        """Joined, its files might round otherwise. So those with floats that the kernel uses are pinned first."""
        functions = reachable_functions(self._parsed, self._parsed.functions[name])
        if not (self._is_linked and has_floats(functions)):
            return self._parsed, []
        parts, notes = list(self._parsed_parts), list[Note]()
        for number, part in enumerate(parts):
            if any(one.name in part.functions and part.functions[one.name].body for one in functions):
                key = [*self._key, assembler_key(), self._architecture, "pinned", number]
                parts[number], doubts = cached(key, partial(separate.pinned, part, self._architecture))
                notes += map(Note, doubts)
        return _prepared(parts), notes

    @cached_property
    def _parsed_parts(self) -> list[Module]:
        return [parse(one, "its PTX") for one in self._parts]

    @cached_property
    def _parsed(self) -> Module:
        return _prepared(self._parsed_parts)

    @cached_property
    def _passes_constants(self) -> bool:
        """Whether one kernel may find a pointer to a constant that another has left."""
        has_constants = any(one.space == "const" for one in self._parsed.variables)
        return has_constants and stores_constant_pointers(self._parsed)

    def _for_kernel(self, module: Module, name: str) -> Module:
        """Without what would only slow the rewriter."""
        module = _without_values(module)
        if not self._passes_constants:
            keep_reached(module, module.functions[name])
        return module

    def _contents(self) -> ModuleContents:
        module = self._parsed
        plain, constant = _laid_out(_without_values(module), 0)
        places = plain.places | {
            name: (constant.address + at, size) for name, (at, size) in constant.places.items()
        }
        kernels = {}
        for kernel in (one for one in module.functions.values() if one.is_kernel):
            steps = [step for one in reachable_functions(module, kernel) for step in one.instructions()]
            named = {name for step in steps for name in step.names()} if constant.places else ()
            kernels[kernel.name] = KernelFacts(
                tuple(one.size for one in kernel.parameters),
                tuple(name for name in constant.places if name in named or self._passes_constants),
                assertions_in(module, reachable_functions(module, kernel)),
                any(one.operation in ("atom", "red") and "sys" in one.modifiers for one in steps),
                math.prod(map(float, kernel.directives.get("maxntid", ["inf"]))),
                _pointers(kernel),
                any(heap.allocations(module, kernel)),
            )
        size = constant.address + constant.size
        return ModuleContents(module.architecture, kernels, places, frozenset(constant.places), size)


def _prepared(parts: Sequence[Module]) -> Module:
    module = separate.joined(parts)
    module.target = f"sm_{module.architecture}"
    prepare(module, heap_bytes=0)
    if causes := [(None, cause) for cause in unmovable(module, [])]:
        refuse_all(causes)
    # These let a kernel begin before the last has ended, which none does here.
    for function in module.functions.values():
        function.body = [
            one
            for one in function.body
            if not isinstance(one, Instruction) or one.operation != "griddepcontrol"
        ]
    return module


def _pointers(kernel: Function) -> tuple[int, ...]:
    offsets = accumulate((one.size for one in kernel.parameters), initial=0)
    starts = dict(zip((one.name for one in kernel.parameters), offsets, strict=False))
    followed = {one.operands[1] for one in kernel.instructions() if one.opcode.startswith("cvta.to.global")}
    found = set[int]()
    for load in (one for one in kernel.instructions() if one.opcode.startswith("ld.param")):
        name, _, offset = load.operands[1].strip("[]").partition("+")
        for index, register in enumerate(load.operands[0].strip("{}").split(",")):
            if name in starts and register in followed and load.opcode.endswith("64"):
                found.add(starts[name] + int(offset or 0) + 8 * index)
    return tuple(sorted(found))


def _without_values(module: Module) -> Module:
    variables = [replace(one, initial=()) if one.space == "global" else one for one in module.variables]
    return replace(module, variables=variables)


def _laid_out(module: Module, address: int) -> tuple[Variables, Variables]:
    """Its `__device__` variables, as the rewriter places them, and then its constants."""
    rest = replace(module)
    plain = relocate(rest, [], address)
    rest.variables = [replace(one, space="global") for one in rest.variables if one.space == "const"]
    return plain, relocate(rest, [], address + plain.size + -plain.size % 256)


@cache
def readable(name: str) -> str:
    """A kernel's name as in its source, without the arguments of templates."""
    found, depth = "", 0
    for letter in subprocess.run(
        ["c++filt", "-p", "--", name], capture_output=True, text=True
    ).stdout.strip():
        depth += letter == "<"
        found += "" if depth else letter
        depth -= letter == ">"
    return found or name


class ProgramModules:
    """Read from the program's own memory, so that a checkpoint needs no copy of them."""

    def __init__(self, process: Process, architectures: list[int]) -> None:
        self._process, self._architectures = process, architectures
        self._jobs: dict[Hashable, Future[Any]] = {}

    def soon(
        self, key: Hashable, make: Callable[[], T], subject: str = "The program", is_kept: bool = True
    ) -> T:
        """What `make` gives. It is called once, in a thread, and until it has returned this raises `NotYet`."""
        if key not in self._jobs:
            self._jobs[key] = Future()
            threading.Thread(target=_fulfil, args=(self._jobs[key], make), daemon=True).start()
        if not self._jobs[key].done():
            raise NotYet
        try:
            return (self._jobs[key] if is_kept else self._jobs.pop(key)).result()
        except WorkloadError as error:
            raise ResultError(f"{subject} cannot run. {error}") from None

    def has_spare_core(self) -> bool:
        return sum(not job.done() for job in self._jobs.values()) < min(MOST_JOBS, os.cpu_count() or 1)

    def fatbin(self, module: int) -> bytes:
        return self._fatbin_at(_WRAPPER.unpack(self._process.read(module, _WRAPPER.size))[1])

    def _parts(self, module: int) -> Iterator[bytes]:
        """The fatbins that have its PTX."""
        version, address, listed = _WRAPPER.unpack(self._process.read(module, _WRAPPER.size))
        if version != _LINKED:
            yield self._fatbin_at(address)
            return
        for at in count(listed, _ADDRESS.size):
            (address,) = _ADDRESS.unpack(self._process.read(at, _ADDRESS.size))
            if not address:
                return
            yield self._fatbin_at(address)

    def _fatbin_at(self, address: int) -> bytes:
        magic, *sizes = fatbin.HEADER.unpack(self._process.read(address, fatbin.HEADER.size))
        if magic != fatbin.MAGIC:
            raise WorkloadError(
                "It has device code in a form that is not known. Build it with nvcc 12 or 13."
            )
        return self._process.read(address, sum(sizes))

    def get(self, module: int, device: int) -> PtxModule:
        architecture = self._architectures[device]

        def make() -> PtxModule:
            parts = list(self._parts(module))
            is_linked = _WRAPPER.unpack(self._process.read(module, _WRAPPER.size))[0] == _LINKED
            try:
                found = PtxModule(fatbin.ptx_of_parts(parts, architecture), architecture, is_linked)
            except WorkloadError as error:
                raise WorkloadError(f"It {error}") from None
            _ = found.contents
            return found

        return self.soon(("module", module, architecture), make)


def _fulfil(future: Future[T], make: Callable[[], T]) -> None:
    try:
        future.set_result(make())
    except Exception as error:
        future.set_exception(error)
