"""Streams, events and host functions."""

import struct

from ..state import CallFailed, CudaEvent, CudaStatus, CudaStream, HostWork, NotYet, RecordWork, WaitWork
from .base import ApiCall, Int, Later, require, serves

LEAST_PRIORITY, GREATEST_PRIORITY = 0, -5  # A stream keeps its priority, which has no effect.
_NO_TIMING, _EVENT_FLAGS = 2, 3
_HOST_CALL = struct.Struct("4Q")


def _new_handle(call: ApiCall, out: int) -> int:
    call.state.serial += 1
    call.write(out, "Q", call.state.serial)
    return call.state.serial


@serves("cudaStreamCreateWithPriority")
def create_stream(call: ApiCall, out: int, flags: Int, priority: Int) -> None:
    require(flags in (0, 1))
    priority = max(GREATEST_PRIORITY, min(priority, LEAST_PRIORITY))
    call.state.streams[_new_handle(call, out)] = CudaStream(call.device, flags, priority)


@serves("cudaStreamCreateWithFlags")
def create_stream_with_flags(call: ApiCall, out: int, flags: Int) -> None:
    create_stream(call, out, flags, 0)


@serves("cudaStreamCreate")
def create_plain_stream(call: ApiCall, out: int) -> None:
    create_stream(call, out, 0, 0)


@serves("cudaStreamDestroy")
def destroy_stream(call: ApiCall, stream: int) -> None:
    require(call.state.streams.pop(stream, None), CudaStatus.INVALID_HANDLE)


def _stream(call: ApiCall, handle: int) -> CudaStream:
    key = call.stream(handle)
    return call.state.streams.get(key) or CudaStream(call.device, 0, 0)


@serves("cudaStreamGetFlags")
def stream_flags(call: ApiCall, stream: int, out: int) -> None:
    call.write(out, "I", _stream(call, stream).flags)


@serves("cudaStreamGetPriority")
def stream_priority(call: ApiCall, stream: int, out: int) -> None:
    call.write(out, "i", _stream(call, stream).priority)


@serves("cudaStreamGetDevice")
def stream_device(call: ApiCall, stream: int, out: int) -> None:
    call.write(out, "i", _stream(call, stream).device)


@serves("cudaDeviceGetStreamPriorityRange")
def priorities(call: ApiCall, least_out: int, greatest_out: int) -> None:
    for out, priority in ((least_out, LEAST_PRIORITY), (greatest_out, GREATEST_PRIORITY)):
        if out:
            call.write(out, "i", priority)


@serves("cudaStreamIsCapturing")
def is_capturing(call: ApiCall, stream: int, out: int) -> None:
    call.write(out, "i", 0)


@serves("cudaStreamSynchronize")
def synchronize_stream(call: ApiCall, stream: int) -> Later:
    return Later(call.services.streams.marks_of_stream(call.stream(stream)))


@serves("cudaStreamQuery")
def query_stream(call: ApiCall, stream: int) -> None:
    require(not call.services.streams.marks_of_stream(call.stream(stream)), CudaStatus.NOT_READY)
    call.prints = True


@serves("cudaStreamWaitEvent")
def wait_for_event(call: ApiCall, stream: int, event: int) -> Later | None:
    mark = _event(call, event).mark
    return call.queue(stream, WaitWork([mark])) if mark else None


@serves("cudaEventCreateWithFlags")
def create_event(call: ApiCall, out: int, flags: Int) -> None:
    require(not flags & ~_EVENT_FLAGS)
    call.state.events[_new_handle(call, out)] = CudaEvent(call.device, flags)


@serves("cudaEventCreate")
def create_plain_event(call: ApiCall, out: int) -> None:
    create_event(call, out, 0)


@serves("cudaEventDestroy")
def destroy_event(call: ApiCall, event: int) -> None:
    require(call.state.events.pop(event, None), CudaStatus.INVALID_HANDLE)


def _event(call: ApiCall, handle: int) -> CudaEvent:
    if handle not in call.state.events:
        raise CallFailed(CudaStatus.INVALID_HANDLE)
    return call.state.events[handle]


@serves("cudaEventRecord", "cudaEventRecordWithFlags")
def record(call: ApiCall, handle: int, stream: int) -> Later:
    streams, event, key = call.services.streams, _event(call, handle), call.stream(stream)
    require(event.device == streams.device_of(key), CudaStatus.INVALID_HANDLE)
    event.mark = streams.add(key, RecordWork(handle))
    return call.queue(stream)


@serves("cudaEventSynchronize")
def synchronize_event(call: ApiCall, event: int) -> Later:
    mark = _event(call, event).mark
    return Later([mark] if mark else [])


@serves("cudaEventQuery")
def query_event(call: ApiCall, event: int) -> None:
    mark = _event(call, event).mark
    require(not mark or call.services.streams.has_passed([mark]), CudaStatus.NOT_READY)
    call.prints = True


@serves("cudaEventElapsedTime")
def elapsed_time(call: ApiCall, out: int, first: int, last: int) -> None:
    start, end = _event(call, first), _event(call, last)
    if not (start.mark and end.mark) or (start.flags | end.flags) & _NO_TIMING:
        raise CallFailed(CudaStatus.INVALID_HANDLE)
    require(call.services.streams.has_passed([start.mark, end.mark]), CudaStatus.NOT_READY)
    call.write(out, "f", 1e3 * (end.seconds - start.seconds))


@serves()
def queue_host_function(call: ApiCall, stream: int, function: int, data: int, is_callback: int) -> Later:
    require(function)
    return call.queue(stream, HostWork(_HOST_CALL.pack(function, data, stream, is_callback)))


@serves(survives=True)
def next_host_function(call: ApiCall) -> bytes:
    """The reply ends with the status of the function's device."""
    if not (due := call.services.streams.next_host_work()):
        raise NotYet
    work, device = due
    call.prints = True
    return work.call + struct.pack("q", call.state.devices[device].error)
