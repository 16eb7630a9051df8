"""Devices: what they are, their settings, and their errors."""

import struct

from ....ptx.lowering.steps import MOST_STACK
from ..memory import RESERVE
from ..state import CallFailed, CudaStatus, DeviceState, NotYet
from ..variables import HEAP_LIMIT, STACK_LIMIT
from .base import ApiCall, Int, Later, require, serves

_MAPS_HOST, _DEVICE_FLAGS = 8, 0xFF


@serves(
    *("cudaProfilerStart", "cudaProfilerStop", "cudaDeviceSetCacheConfig", "cudaThreadSetCacheConfig"),
    *("cudaDeviceSetSharedMemConfig", "cudaFuncSetCacheConfig", "cudaFuncSetSharedMemConfig"),
    *("cudaMemPrefetchAsync", "cudaMemAdvise", "cudaStreamAttachMemAsync", "cudaCtxResetPersistingL2Cache"),
    *("cudaMemPoolSetAttribute", "cudaMemPoolTrimTo", "cudaStreamSetAttribute", "cudaInitDevice"),
)
def hint(call: ApiCall) -> None:
    """These bear only on speed."""


@serves(survives=True)
def check_device(call: ApiCall, device: Int) -> None:
    call.check_device(device)


@serves("cudaGetDeviceCount", survives=True)
def device_count(call: ApiCall, out: int) -> None:
    call.write(out, "i", len(call.state.devices))


@serves(survives=True)
def device_attribute(call: ApiCall, number: Int, device: Int) -> bytes:
    call.check_device(device)
    return struct.pack("i", call.services.facts.attribute(number, device))


@serves(survives=True)
def describe_device(call: ApiCall, device: Int, name_out: int, uuid_out: int, memory_out: int) -> None:
    call.check_device(device)
    machine = call.services.machines[device]
    name, uuid, _ = machine.identity()
    call.write(name_out, "255s", name.encode())
    call.write(uuid_out, "16s", uuid)
    call.write(memory_out, "Q", machine.memory()[1])


@serves("cudaDeviceGetPCIBusId", survives=True)
def bus_id(call: ApiCall, out: int, room: Int, device: Int) -> None:
    call.check_device(device)
    require(room > 0)
    domain, bus, slot = (call.services.facts.attribute(number, device) for number in (50, 33, 34))
    text = f"{domain:04X}:{bus:02X}:{slot:02X}.0".encode()[: room - 1]
    call.write(out, f"{len(text) + 1}s", text)


@serves("cudaDriverGetVersion", survives=True)
def driver_version(call: ApiCall, out: int) -> None:
    call.write(out, "i", call.services.machines[0].identity()[2])


@serves("cudaRuntimeGetVersion", survives=True)
def runtime_version(call: ApiCall, out: int) -> None:
    call.write(out, "i", call.version)


@serves("cudaMemGetInfo")
def memory_left(call: ApiCall, free_out: int, total_out: int) -> None:
    free, total = call.services.machines[call.device].memory()
    spare = sum(copy.size_on_device for copy in call.services.copies[call.device :][:1])
    for out, size in ((free_out, max(0, free + spare - RESERVE)), (total_out, total)):
        if out:
            call.write(out, "Q", size)


@serves("cudaSetDeviceFlags")
def set_flags(call: ApiCall, flags: Int) -> None:
    require(not flags & ~_DEVICE_FLAGS)
    call.state.devices[call.device].flags = flags


@serves("cudaGetDeviceFlags")
def get_flags(call: ApiCall, out: int) -> None:
    call.write(out, "I", call.state.devices[call.device].flags | _MAPS_HOST)


@serves("cudaDeviceGetCacheConfig")
def cache_preference(call: ApiCall, out: int) -> None:
    call.write(out, "i", 0)


@serves("cudaDeviceSetLimit", "cudaThreadSetLimit")
def set_limit(call: ApiCall, limit: Int, value: int) -> None:
    """Only those of the stack and the heap have an effect."""
    require(call.services.machines[call.device].limit(limit) is not None, CudaStatus.UNSUPPORTED_LIMIT)
    require(not (limit == HEAP_LIMIT and call.state.devices[call.device].heap))
    if limit == STACK_LIMIT:
        require(value <= MOST_STACK)
        call.wait_for_device(call.device)
        call.services.devices[call.device].unload()
    call.state.devices[call.device].limits[limit] = value


@serves("cudaDeviceGetLimit", "cudaThreadGetLimit")
def get_limit(call: ApiCall, out: int, limit: Int) -> None:
    value = call.state.devices[call.device].limits.get(
        limit, call.services.machines[call.device].limit(limit)
    )
    require(value is not None, CudaStatus.UNSUPPORTED_LIMIT)
    call.write(out, "Q", value)


@serves("cudaDeviceCanAccessPeer")
def can_access_peer(call: ApiCall, out: int, device: Int, peer: Int) -> None:
    call.check_device(device)
    call.check_device(peer)
    call.write(out, "i", 0)


@serves("cudaDeviceGetP2PAttribute")
def peer_attribute(call: ApiCall, out: int, attribute: Int, device: Int, peer: Int) -> None:
    if device == peer:
        raise CallFailed(CudaStatus.INVALID_DEVICE)
    can_access_peer(call, out, device, peer)  # With no access, each is 0.


@serves("cudaDeviceEnablePeerAccess")
def enable_peer(call: ApiCall, peer: Int) -> None:
    call.check_device(peer)
    raise CallFailed(CudaStatus.INVALID_DEVICE if peer == call.device else CudaStatus.NO_PEER_ACCESS)


@serves("cudaDeviceDisablePeerAccess")
def disable_peer(call: ApiCall, peer: Int) -> None:
    call.check_device(peer)
    raise CallFailed(CudaStatus.PEER_NOT_ENABLED)


@serves("cudaDeviceSynchronize", "cudaThreadSynchronize")
def synchronize(call: ApiCall) -> Later:
    return Later(call.services.streams.marks_of_device(call.device))


@serves("cudaDeviceReset", "cudaThreadExit", survives=True)
def reset(call: ApiCall) -> None:
    services, state, device = call.services, call.state, call.device
    call.wait_for_device(device)
    if marks := services.streams.marks_of_device(device):
        raise NotYet(marks)  # Another thread has added to it meanwhile.
    services.devices[device].close()
    services.natives.forget(device)
    # The host keeps its pointers to `__managed__` variables.
    managed = {module for module, _ in state.managed_symbols.values()}
    kept = {module: at for module, at in state.devices[device].variables.items() if module in managed}
    for start in [
        at for at, one in state.allocations.items() if one.device == device and at not in kept.values()
    ]:
        services.memory.free(start)
    state.streams = {handle: one for handle, one in state.streams.items() if one.device != device}
    state.events = {handle: one for handle, one in state.events.items() if one.device != device}
    state.registered.clear()
    state.devices[device], call.forgets_launches = DeviceState(variables=kept), True


@serves(survives=True)
def error_text(call: ApiCall, status: Int, is_name: Int) -> bytes:
    from cuda.bindings import runtime

    if status not in list(runtime.cudaError_t):
        return b"unrecognized error code"
    describe = runtime.cudaGetErrorName if is_name else runtime.cudaGetErrorString
    return describe(runtime.cudaError_t(status))[1]


@serves(survives=True)
def take_text(call: ApiCall) -> bytes:
    """The number of the program's stream, and some text for it."""
    if not call.state.text:
        return b""
    stream, text = call.state.text.popleft()
    return bytes([stream]) + text
