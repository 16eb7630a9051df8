"""Where a kernel's blocks run: on the whole GPU, or held to some of its multiprocessors."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ....errors import DeviceError
from . import driver, green_contexts
from .driver import api, call

WARP = 32


@dataclass(frozen=True)
class DevicePart:
    stream: Any
    multiprocessors: int
    is_enforced: bool = True  # Whether the stream itself keeps launches to so many.


@dataclass(frozen=True)
class LaunchGrid:
    """As many threads as its multiprocessors hold at once."""

    multiprocessors: int
    blocks: int
    block_size: int
    shared_bytes: int = 0  # Asked for only to keep other blocks off a multiprocessor.


def whole_device(device: Any) -> DevicePart:
    lowest, _ = call(api.cuCtxGetStreamPriorityRange)
    # This kind of stream keeps its order with the default one, which a host pass may forget to leave.
    stream = call(api.cuStreamCreateWithPriority, api.CUstream_flags.CU_STREAM_DEFAULT, lowest)
    return DevicePart(stream, driver.attribute(device, "MULTIPROCESSOR_COUNT"))


def held_part(device: Any, whole: DevicePart, wanted: int) -> DevicePart:
    """A green context, if the driver grants one that is small enough."""
    with suppress(DeviceError):
        grant, _ = green_contexts.green_split(device, wanted)
        if grant.sm.smCount <= wanted:
            return DevicePart(*green_contexts.green_partition(device, grant))
    return DevicePart(whole.stream, wanted, is_enforced=False)


def whole_grid(function: Any, multiprocessors: int, wished_block: int = 0) -> LaunchGrid:
    if wished_block and (each := _blocks_that_fit(function, wished_block)):
        return LaunchGrid(multiprocessors, each * multiprocessors, wished_block)
    return LaunchGrid(
        multiprocessors, *call(api.cuOccupancyMaxPotentialBlockSize, function, 0, 0, wished_block)
    )


def widened(function: Any, grid: LaunchGrid, most_threads: int) -> LaunchGrid:
    """The same blocks, with as many more warps as their registers leave room for.

    At 96 registers a thread, a multiprocessor holds two blocks of 256 threads, and just as well two of 320.
    """
    size, each = grid.block_size, grid.blocks // grid.multiprocessors
    widest = min(function_attribute(function, "MAX_THREADS_PER_BLOCK"), most_threads // grid.blocks)
    while size + WARP <= widest and _blocks_that_fit(function, size + WARP) >= each:
        size += WARP
    return replace(grid, block_size=size)


def held_grid(device: Any, function: Any, whole: LaunchGrid, part: DevicePart) -> LaunchGrid:
    """Where the stream does not keep it to the part, it has one block on each multiprocessor."""
    each, count = whole.blocks // whole.multiprocessors, part.multiprocessors
    if count == whole.multiprocessors:
        return whole
    if part.is_enforced:
        return LaunchGrid(count, each * count, whole.block_size)
    shared = driver.attribute(device, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN") or driver.attribute(
        device, "MAX_SHARED_MEMORY_PER_BLOCK"
    )
    shared -= function_attribute(function, "SHARED_SIZE_BYTES")
    call(
        api.cuFuncSetAttribute,
        function,
        api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
        shared,
    )
    size = min(each * whole.block_size, function_attribute(function, "MAX_THREADS_PER_BLOCK"))
    return LaunchGrid(count, count, size, shared)


def _blocks_that_fit(function: Any, block_size: int) -> int:
    return call(api.cuOccupancyMaxActiveBlocksPerMultiprocessor, function, block_size, 0)


def function_attribute(function: Any, name: str) -> int:
    return call(
        api.cuFuncGetAttribute, getattr(api.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}"), function
    )
