"""What a program has made of its devices, as plain data. It is a stored format, under the `VERSION` of images."""

from collections import deque
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

from pydantic import ConfigDict

from ...launching.backends.machine import Rectangle

Mark = tuple[int, int]  # A stream, and the serial number of some work in it.
MemoryKind = Literal["device", "variables", "pinned", "managed"]


class CudaStatus(IntEnum):
    """Those values of `cudaError_t` that the server gives."""

    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    INVALID_CONFIGURATION = 9
    INVALID_PITCH = 12
    INVALID_SYMBOL = 13
    INVALID_DIRECTION = 21
    INVALID_FUNCTION = 98
    INVALID_DEVICE = 101
    UNSUPPORTED_LIMIT = 215
    NO_PEER_ACCESS = 217
    INVALID_HANDLE = 400
    NOT_READY = 600
    OUT_OF_RESOURCES = 701
    PEER_NOT_ENABLED = 705
    ASSERT = 710
    ALREADY_REGISTERED = 712
    NOT_REGISTERED = 713
    LAUNCH_FAILURE = 719
    COOPERATIVE_LAUNCH_TOO_LARGE = 720


class CallFailed(Exception):
    """The program gets this status, as it would from CUDA."""

    def __init__(self, status: int) -> None:
        self.status = status


class NotYet(Exception):
    """The call is to be made again, once the streams have passed these marks."""

    def __init__(self, marks: list[Mark] | None = None) -> None:
        self.marks = marks or []


@dataclass(slots=True)
class Allocation:
    start: int
    size: int
    device: int
    kind: MemoryKind
    flags: int = 0
    writes: int = 0  # How often it has been copied to, or filled.

    @property
    def is_on_host(self) -> bool:
        return self.kind in ("pinned", "managed")


@dataclass
class MappedChunk:
    """One large allocation, or a granule for small ones."""

    size: int
    device: int
    holes: list[tuple[int, int]]  # The start and end of each, in order.


@dataclass
class Arena:
    holes: list[tuple[int, int]]
    chunks: dict[int, MappedChunk] = field(default_factory=dict)


# What a stream holds besides launches. Each has a field that no other has, by which it is known in JSON.


@dataclass(slots=True)
class CopyWork:
    copied: Rectangle


@dataclass(slots=True)
class UploadWork:
    """A small copy from pageable memory, which the program may change at once."""

    to: int
    data: bytes


@dataclass(slots=True)
class FillWork:
    filled: Rectangle


@dataclass(slots=True)
class FreeWork:
    address: int


@dataclass(slots=True)
class RecordWork:
    event: int


@dataclass(slots=True)
class WaitWork:
    marks: list[Mark]


@dataclass(slots=True)
class HostWork:
    call: bytes  # As the library takes it.


StreamWork = CopyWork | UploadWork | FillWork | FreeWork | RecordWork | WaitWork | HostWork


@dataclass(slots=True)
class QueuedWork:
    serial: int
    work: StreamWork


@dataclass(slots=True)
class QueuedLaunch:
    serial: int
    stream: int
    request: bytes  # As the library sent it.


@dataclass
class StreamQueue:
    """A stream's unfinished work. Its device has been given what is `running`."""

    device: int
    is_blocking: bool  # Whether it keeps its order with the device's default stream.
    running: deque[QueuedLaunch] = field(default_factory=deque)
    waiting: deque[QueuedLaunch | QueuedWork] = field(default_factory=deque)


@dataclass
class CudaStream:
    device: int
    flags: int
    priority: int


@dataclass
class CudaEvent:
    device: int
    flags: int
    mark: Mark | None = None
    seconds: float = 0


@dataclass
class ParkedCall:
    """A thread of the program waits for its answer."""

    asker: int
    device: int
    marks: list[Mark]
    request: bytes = b""  # To be served again. Without one, the answer is `reply`.
    reply: bytes = b""
    prints: bool = True  # Whether the text of kernels enters the program's output then.


@dataclass
class DeviceState:
    """What `cudaDeviceReset` forgets."""

    error: int = 0  # Once a kernel has failed, every call gives this.
    flags: int = 0
    limits: dict[int, int] = field(default_factory=dict)
    variables: dict[int, int] = field(default_factory=dict)  # Where those of each module lie.
    exposed: set[int] = field(default_factory=set)  # Modules of whose constants the program has an address.
    settings: dict[int, dict[int, int]] = field(default_factory=dict)  # The attributes set for each kernel.
    heap: int = 0  # Its address, once a kernel that allocates has been launched.


@dataclass
class ProgramState:
    __pydantic_config__ = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    devices: list[DeviceState]
    facts: list[dict[int, int]]  # The attributes that the program has read of each device.
    arenas: dict[str, Arena]
    allocations: dict[int, Allocation] = field(default_factory=dict)
    registered: dict[int, int] = field(default_factory=dict)  # The size of each range of `cudaHostRegister`.
    # By the address of the host's stand-in: the module, and the name in its PTX.
    kernels: dict[int, tuple[int, str]] = field(default_factory=dict)
    symbols: dict[int, tuple[int, str]] = field(default_factory=dict)
    managed_symbols: dict[int, tuple[int, str]] = field(default_factory=dict)
    streams: dict[int, CudaStream] = field(default_factory=dict)
    events: dict[int, CudaEvent] = field(default_factory=dict)
    queues: dict[int, StreamQueue] = field(default_factory=dict)
    parked: list[ParkedCall] = field(default_factory=list)
    host_work: Mark | None = None  # The host function that is being called.
    text: deque[tuple[int, bytes]] = field(default_factory=deque)  # For stdout or stderr, and not yet taken.
    notes: set[str] = field(default_factory=set)  # Those that have been given.
    serial: int = 1024  # The last given to work, a stream or an event. Lower numbers are default streams.
    launches: int = 0
    seconds: float = 0  # The clock of events, at the last checkpoint.
