"""Gives `malloc` and `free` the bodies in `heap.cu`. `new` and `delete` call those."""

import re
from collections.abc import Iterator
from pathlib import Path

from cuda.bindings import nvrtc

from ..syntax import Function, Instruction, Module, Symbol
from ..toolchain import compile_to_ptx
from .call_graph import reachable_functions, targets_of
from .library import is_missing, library

ALLOCATING = ("malloc", "__cuda_syscall_aligned_malloc")
FUNCTIONS = (*ALLOCATING, "free")
_MEMORY = "$sw_heap_memory"
PLACE = "$sw_heap"  # The variable that tells where the heap is.
GRANULE = 16
_FULL = "finds the device's heap full. Free more, or enlarge it with `heap=`, or in a program with cudaDeviceSetLimit."


def nominal_size(asked: int) -> int:
    """CUDA rounds a limit up too. On an H100 its least heap has 4 MiB."""
    return max(1, -(-asked // 2**22)) * 2**22


def real_size(nominal: int) -> int:
    """It has room to spare, since its headers and its gaps differ from those of CUDA's heap."""
    return (nominal + min(max(nominal, 2**16), max(2**28, nominal // 4))) // GRANULE * GRANULE


def place(nominal: int) -> tuple[int, int]:
    """The words of `PLACE` that follow the heap's address."""
    return real_size(nominal) // GRANULE, nominal


def declare(module: Module, nominal: int) -> None:
    """With a size of 0, the heap is not among its variables, and the caller must fill `PLACE`."""
    is_needed = any(is_missing(module, name) for name in ALLOCATING)
    if not is_needed or any(one.name == PLACE for one in module.variables):
        return
    initial = (_MEMORY, *map(str, place(nominal))) if nominal else ()
    module.variables += [Symbol("global", _MEMORY, "b8", real_size(nominal), 256)] if nominal else []
    module.variables.append(Symbol("global", PLACE, "u64", 3, 8, initial))


def provide(module: Module) -> bool:
    """Returns whether it needed any."""
    if missing := [name for name in FUNCTIONS if is_missing(module, name)]:
        source, oldest = Path(__file__).with_name("heap.cu"), min(nvrtc.nvrtcGetSupportedArchs()[1])
        ptx = compile_to_ptx(source.read_text("utf-8"), source.name, oldest, ["-rdc=true"])
        functions = library(re.sub(r"\bslicewise_", "", ptx.replace("slicewise_heap", PLACE)), _FULL)
        module.functions |= {name: functions[name] for name in missing}
    return bool(missing)


def allocations(module: Module, kernel: Function) -> Iterator[Instruction]:
    """The calls by which it may take from the heap."""
    names = {name for name in ALLOCATING if is_missing(module, name)}
    for function in reachable_functions(module, kernel) if names else ():
        yield from (one for one in function.instructions() if names & {*targets_of(module, function, one)})


def notes(module: Module, kernel: Function, threads: int) -> list[str]:
    """`threads` counts those of a launch, or is 0 if that is not known."""
    calls = allocations(module, kernel) if threads != 1 else ()
    return [f"{one.where}: it allocates, at addresses that depend on timing." for one in calls]
