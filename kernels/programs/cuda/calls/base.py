"""How a request finds its handler, and how its thread gets the answer. `native/forward.h` has the same structures."""

import inspect
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeVar

from ....errors import ResultError
from ..launches import ROUTE
from ..services import Services
from ..state import CallFailed, CudaStatus, Mark, NotYet, ParkedCall, StreamWork

Int = Annotated[int, "of C, with 32 bits"]  # Any other parameter of a handler has 64, and no sign.
F = TypeVar("F", bound=Callable[..., Any])

MOST_QUEUED = 768  # In one stream. A call that adds to more waits, as under CUDA.
_CALLER, _REPLY = struct.Struct("<4I"), struct.Struct("<iHH")
_STACK, _STACK_AT, _NAME_AT = struct.Struct("<8Q"), 64, 128
_HAS_TEXT, _FORGET_LAUNCHES = 1, 2


class Later(NamedTuple):
    """The answer is given once the streams have passed these marks."""

    marks: list[Mark]
    reply: bytes = b""
    prints: bool = True


class CallHandler(NamedTuple):
    function: Callable[..., Later | bytes | None]
    arguments: struct.Struct
    survives: bool  # Whether it works after a kernel has failed.


HANDLERS: dict[str, CallHandler] = {}


def serves(*names: str, survives: bool = False) -> Callable[[F], F]:
    """The function takes an `ApiCall`, and then as many of C's arguments as it needs."""

    def register(function: F) -> F:
        HANDLERS.update(dict.fromkeys(names or [function.__name__], _handler(function, survives)))
        return function

    return register


def serves_both(name: str) -> Callable[[F], F]:
    """The call and its `Async` twin, which takes a stream after the same arguments. For the first, that is None."""

    def register(function: F) -> F:
        handler = HANDLERS[f"{name}Async"] = _handler(function, survives=False)
        without_stream = struct.Struct(handler.arguments.format[:-1])
        HANDLERS[name] = CallHandler(partial(function, stream=None), without_stream, survives=False)
        return function

    return register


def _handler(function: Callable[..., Any], survives: bool) -> CallHandler:
    parameters = list(inspect.signature(function).parameters.values())[1:]
    layout = "".join("i4x" if one.annotation is Int else "Q" for one in parameters)
    return CallHandler(function, struct.Struct(f"<{layout}"), survives)


def require(condition: object, status: int = CudaStatus.INVALID_VALUE) -> None:
    if not condition:
        raise CallFailed(status)


class ApiCall:
    def __init__(self, services: Services, request: bytes, has_waited: bool) -> None:
        self.services, self.state = services, services.state
        self._request, self._has_waited = request, has_waited
        self.device, self._thread, self._is_per_thread, self.version = _CALLER.unpack_from(request)
        self.prints = self.forgets_launches = False

    @property
    def stack(self) -> tuple[int, ...]:
        """The words of the structures that it was given by value."""
        return _STACK.unpack_from(self._request, _STACK_AT)

    def read(self, address: int, layout: str) -> tuple[int, ...]:
        require(address)
        return struct.unpack(layout, self.services.process.read(address, struct.calcsize(layout)))

    def write(self, address: int, layout: str, *values: Any) -> None:
        require(address)
        self.services.process.write(address, struct.pack(layout, *values))

    def check_device(self, device: int) -> None:
        require(0 <= device < len(self.state.devices), CudaStatus.INVALID_DEVICE)

    def stream(self, handle: int) -> int:
        """Its key."""
        key = self.services.streams.key_of(handle, self.device, self._thread, self._is_per_thread)
        if key is None:
            raise CallFailed(CudaStatus.INVALID_HANDLE)
        return key

    def queue(self, stream: int, *work: StreamWork, waits: bool = False) -> Later:
        streams, key = self.services.streams, self.stream(stream)
        marks = [streams.add(key, one) for one in work]
        return Later(marks[-1:]) if waits else Later(streams.backlog(key, MOST_QUEUED), prints=False)

    def wait_for_device(self, *devices: int) -> None:
        """For the work that it had when the call was made. The handler may be run again from its start."""
        marks = [mark for device in devices for mark in self.services.streams.marks_of_device(device)]
        if marks and not self._has_waited:
            raise NotYet(marks)
        self.prints = True


class Answerer:
    def __init__(self, services: Services) -> None:
        self._services, self._state, self._streams = services, services.state, services.streams

    def launch(self, requests: Sequence[bytes]) -> None:
        """They have the same `ROUTE`."""
        device, thread, is_per_thread, handle = ROUTE.unpack_from(requests[0])
        if (key := self._streams.key_of(handle, device, thread, is_per_thread)) is None:
            raise ResultError("The program launched a kernel in a stream that it had destroyed.")
        self._streams.add_launches(key, requests)

    def answer_parked(self) -> bool:
        """Returns whether any thread could go on."""
        parked = self._state.parked
        due = [one for one in parked if self._streams.has_passed(one.marks)]
        before = len(parked)
        for one in due:
            parked.remove(one)
            if one.request:
                self.call(one.asker, one.request, has_waited=bool(one.marks))
            else:
                self._answer(one.asker, self._state.devices[one.device].error, one.reply, one.prints)
        return len(parked) < before

    def call(self, asker: int, request: bytes, has_waited: bool = False) -> None:
        handler, call = HANDLERS[request[_NAME_AT:].decode()], ApiCall(self._services, request, has_waited)
        error = self._state.devices[call.device].error
        try:
            require(handler.survives or not error, error)
            result = handler.function(call, *handler.arguments.unpack_from(request, _CALLER.size))
        except CallFailed as failure:
            self._answer(asker, failure.status, b"", prints=bool(error))
        except NotYet as wait:
            self._state.parked.append(ParkedCall(asker, call.device, wait.marks, request))
        except ProcessLookupError:
            raise
        except OSError:  # A pointer that is not the program's.
            self._answer(asker, CudaStatus.INVALID_VALUE, b"", prints=False)
        else:
            if isinstance(result, Later):
                self._state.parked.append(ParkedCall(asker, call.device, result.marks, b"", *result[1:]))
            else:
                self._answer(asker, 0, result or b"", call.prints, call.forgets_launches)

    def _answer(self, asker: int, status: int, data: bytes, prints: bool, forgets: bool = False) -> None:
        if prints:
            self._services.printed.flush()
        flags = _HAS_TEXT if prints and self._state.text else 0
        if forgets or status in (CudaStatus.ASSERT, CudaStatus.LAUNCH_FAILURE):
            flags |= _FORGET_LAUNCHES
        self._services.process.answer(asker, _REPLY.pack(status, flags, len(data)) + data)
