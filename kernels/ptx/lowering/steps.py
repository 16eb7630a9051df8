"""`prepare` changes nothing that the assembler's roundings depend on. `lower` comes once those are pinned."""

from typing import NamedTuple

from ..syntax import Function, Module
from . import function_pointers, grid_sync, heap, recursion, stack
from .call_graph import keep_reached


class Resources(NamedTuple):
    """What CUDA would set aside for a kernel."""

    heap: int = 2**23  # In bytes, as CUDA counts them. With 0, the caller makes the heap.
    stack: int = 2048  # The bytes of each thread, for recursion and `alloca`.
    is_cooperative: bool = True  # Whether its grid may sync.


DEFAULT_RESOURCES = Resources()
MOST_STACK = 500 * 1024  # CUDA gives a thread 512 KiB of local memory.


class Lowered(NamedTuple):
    syncs_grid: bool
    is_open_ended: bool  # Whether it now has a loop whose turns nothing bounds.


def prepare(module: Module, heap_bytes: int) -> None:
    """Does what all of a module's kernels must agree on. A second call changes nothing."""
    function_pointers.number_functions(module)
    heap.declare(module, heap_bytes)
    grid_sync.declare(module)


def isolate(module: Module, kernel: Function) -> None:
    """Leaves what the assembler needs to build this kernel as it does natively."""
    keep_reached(module, kernel)
    function_pointers.add_table(module)


def lower(module: Module, kernel: Function, resources: Resources) -> Lowered:
    function_pointers.call_by_name(module)
    uses_heap = heap.provide(module)
    syncs_grid = resources.is_cooperative and any(map(grid_sync.finds_workspace, module.functions.values()))
    grid_sync.point_to_workspace(module, resources.is_cooperative)
    frames = stack.Stack.of(module, resources.stack)
    recurses = recursion.remove_recursion(module, frames)
    for function in module.functions.values():
        frames.lower_allocas(function)
    keep_reached(module, kernel)
    frames.declare(module, kernel)
    return Lowered(syncs_grid, syncs_grid or uses_heap or recurses)
