"""Kernels and variables: their registration, their attributes, and whether a launch can be made."""

import struct

from ....errors import ResultError
from ..modules import readable
from ..state import CudaStatus
from .base import MOST_QUEUED, ApiCall, Int, Later, require, serves

PAGE = 4096
MOST_PARAMETERS = 2000  # Their sizes must fit in one reply.
# Attributes of a kernel, and then of a device.
MOST_THREADS, STATIC_SHARED, CONSTANT, LOCAL, REGISTERS, MOST_SHARED, CARVEOUT = 0, 1, 2, 3, 4, 8, 9
BLOCK_THREADS, BLOCK_EXTENTS, MULTIPROCESSORS, SHARED_BY_CHOICE = 1, (2, 3, 4), 16, 97
# Nothing, an access policy, a policy for waiting, an early start, a priority, and a preferred carveout.
_HARMLESS_LAUNCH_ATTRIBUTES = {0, 1, 3, 6, 8, 14}


def _string(call: ApiCall, address: int) -> str:
    found = b""
    while b"\0" not in found:
        at = address + len(found)
        found += call.services.process.read(at, PAGE - at % PAGE)
    return found.partition(b"\0")[0].decode()


@serves("__cudaRegisterFunction", survives=True)
def register_kernel(call: ApiCall, module: int, stub: int, _: int, name: int) -> None:
    call.state.kernels[stub] = module, _string(call, name)


@serves("__cudaRegisterVar", survives=True)
def register_variable(call: ApiCall, module: int, stand_in: int, _: int, name: int) -> None:
    call.state.symbols[stand_in] = module, _string(call, name)


@serves("__cudaRegisterManagedVar", survives=True)
def register_managed_variable(call: ApiCall, module: int, pointer: int, _: int, name: int) -> None:
    call.state.managed_symbols[pointer] = module, _string(call, name)


@serves(survives=True)
def place_managed_variables(call: ApiCall, module: int) -> None:
    """The host reaches each through a pointer, and names it to CUDA by that pointer's value."""
    own = {pointer: name for pointer, (owner, name) in call.state.managed_symbols.items() if owner == module}
    variables = call.services.variables
    if own and (allocation := variables.place(module, call.device)):
        for pointer, name in own.items():
            address = allocation.start + variables.modules.get(module, call.device).contents.places[name][0]
            call.state.symbols[address] = module, name
            call.write(pointer, "Q", address)


@serves("cudaGetSymbolAddress")
def symbol_address(call: ApiCall, out: int, symbol: int) -> None:
    call.write(out, "Q", call.services.variables.symbol(symbol, call.device, is_exposed=True)[0])


@serves("cudaGetSymbolSize")
def symbol_size(call: ApiCall, out: int, symbol: int) -> None:
    call.write(out, "Q", call.services.variables.symbol(symbol, call.device)[1])


@serves()
def check_launch(call: ApiCall, stub: int, stream: int, is_grid_possible: Int, shared: int) -> Later:
    """The reply has the size of each argument."""
    services, device, key = call.services, call.device, call.stream(stream)
    handle, name, module = services.variables.kernel(stub, device)
    facts = module.contents.kernels[name]
    require(services.streams.device_of(key) == device, CudaStatus.INVALID_HANDLE)
    x, y, z = block = call.stack[:3]
    most_threads, *most = (
        services.facts.attribute(number, device) for number in (BLOCK_THREADS, *BLOCK_EXTENTS)
    )
    is_possible = is_grid_possible and 0 < x * y * z <= most_threads and all(map(int.__le__, block, most))
    require(
        is_possible, CudaStatus.INVALID_CONFIGURATION if call.version < 13000 else CudaStatus.INVALID_VALUE
    )
    native = services.natives.attributes(stub, device)
    require(x * y * z <= facts.most_threads and shared <= native[MOST_SHARED])
    require(x * y * z <= native[MOST_THREADS], CudaStatus.OUT_OF_RESOURCES)
    # In the program's order, so that the cache has kernels for that address.
    services.variables.place(handle, device)
    if facts.allocates:
        services.variables.give_heap(handle, device)
    if facts.has_system_atomics and any(one.kind == "managed" for one in call.state.allocations.values()):
        raise ResultError(
            f"The kernel {readable(name)} has atomics of system scope, and the program has managed memory. Those would "
            "not be atomic with the host's. Use atomics of the device's scope."
        )
    sizes = facts.sizes
    if len(sizes) > MOST_PARAMETERS:
        raise ResultError(
            f"A kernel has {len(sizes):,} parameters, and the limit is {MOST_PARAMETERS:,}. Use a struct."
        )
    return Later(
        services.streams.backlog(key, MOST_QUEUED), struct.pack(f"{len(sizes)}H", *sizes), prints=False
    )


@serves()
def wait_for_room(call: ApiCall, stream: int) -> Later:
    """Launches get no answer, so now and then the library asks this, and learns of any failure too."""
    return call.queue(stream)


@serves()
def check_cooperative_launch(call: ApiCall, stub: int, blocks: int, threads: int, shared: int) -> None:
    each = call.services.natives.occupancy(stub, call.device, threads, shared)
    most = each * call.services.facts.attribute(MULTIPROCESSORS, call.device)
    require(blocks <= most, CudaStatus.COOPERATIVE_LAUNCH_TOO_LARGE)


@serves(survives=True)
def check_launch_attribute(call: ApiCall, attribute: Int) -> None:
    if attribute not in _HARMLESS_LAUNCH_ATTRIBUTES:
        raise ResultError(
            f"The program gives cudaLaunchKernelEx the attribute {attribute}, as for clusters. "
            "Such blocks cannot pause one by one. Use a plain launch."
        )


@serves("cudaFuncGetAttributes")
def kernel_attributes(call: ApiCall, out: int, stub: int) -> None:
    native = call.services.natives.attributes(stub, call.device)
    sizes = native[STATIC_SHARED], native[CONSTANT], native[LOCAL]
    call.write(out, "3Q7i24x", *sizes, native[MOST_THREADS], *native[REGISTERS:])


@serves("cudaFuncSetAttribute")
def set_kernel_attribute(call: ApiCall, stub: int, attribute: Int, value: Int) -> None:
    static = call.services.natives.attributes(stub, call.device)[STATIC_SHARED]
    most = call.services.facts.attribute(SHARED_BY_CHOICE, call.device) - static
    require(0 <= value <= most if attribute == MOST_SHARED else attribute == CARVEOUT and -1 <= value <= 100)
    settings = call.state.devices[call.device].settings.setdefault(stub, {})
    call.forgets_launches = settings.get(attribute) != value
    settings[attribute] = value


@serves(
    "cudaOccupancyMaxActiveBlocksPerMultiprocessor", "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags"
)
def occupancy(call: ApiCall, out: int, stub: int, threads: Int, shared: int) -> None:
    require(threads > 0)
    call.write(out, "i", call.services.natives.occupancy(stub, call.device, threads, shared))
