"""The addresses and structures that the supervisor shares with the C. layout.h explains the fields."""

from ctypes import Structure, c_char, c_int32, c_int64, c_uint32, c_uint64, sizeof
from enum import IntEnum

# An image holds its own loader and library. So raise this with any change to what they share with the supervisor,
# to cuda/state.py, or to where a module's variables lie.
VERSION = 2
PAGE = 4096

SHARED_ADDRESS = 512 << 30
SHARED_SIZE = 64 << 30
LOADER_ADDRESS = SHARED_ADDRESS + SHARED_SIZE
CONTROL_ADDRESS = LOADER_ADDRESS + (1 << 20)
STAMP_ADDRESS = LOADER_ADDRESS + (1 << 24)
LINKER_ADDRESS = LOADER_ADDRESS + (1 << 25)  # From here on, memory is the program's.
STACK_END = LOADER_ADDRESS + (2 << 30)
HEAP_ADDRESS = LOADER_ADDRESS + (3 << 30)
SHARED_OFFSET = 1 << 24  # One file holds `Control`, and from here the shared region.

MOST_THREADS, MOST_CALLS, WINDOWS, CLOCKS = 1024, 256, 61, 12
MOST_PAYLOAD, MOST_REPLY = 64 << 10, 4 << 10
RING_SIZE = TEXT_SIZE = 1 << 20
HEADER_SIZE = 16
IDLE, ASKED, ANSWERED = range(3)
NO_CALL, SYS_GETENV = -1, 10_000
STAMP_LAG = 10 * 10**9  # How far the stamp on the disk may be behind, in nanoseconds.
ENDLESS = 2**63 - 1


class ThreadPhase(IntEnum):
    LOADING, STARTING, RUNNING, STOPPING, NOTING = range(5)


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class FutexWord(Structure):
    _fields_ = _fields(c_uint32, "value sleepers")


class SystemCall(Structure):
    _fields_ = (("number", c_int64), ("arg", c_int64 * 6), ("result", c_int64))


class ThreadSlot(Structure):
    _fields_ = (
        *_fields(c_int32, "real_id id"),
        *_fields(c_int64, "phase pointer context id_word cpu_offset cpu_time"),
        ("pending_signals", c_uint64),
    )


class WriteWindow(Structure):
    _fields_ = (*_fields(c_uint64, "device inode"), *_fields(c_int64, "start end stream"))


class Mailbox(Structure):
    _fields_ = (("turn", FutexWord), ("size", c_uint64), ("reply", c_char * MOST_REPLY))


class Lasting(Structure):
    _fields_ = (
        *_fields(c_int64, "process_id last_id heap_end has_handlers"),
        ("clock_offsets", c_int64 * CLOCKS),
        *_fields(c_int64, "user_offset system_offset"),
        ("threads", ThreadSlot * MOST_THREADS),
        *_fields(FutexWord, "ring_lock sent received"),
        ("ring", c_char * (RING_SIZE + HEADER_SIZE + MOST_PAYLOAD)),
        ("mailboxes", Mailbox * MOST_THREADS),
    )


class Control(Structure):
    _fields_ = (
        ("lasting", Lasting),
        ("padding", c_char * (-sizeof(Lasting) % PAGE)),
        ("supervisor_id", c_int64),
        *_fields(FutexWord, "doorbell phase"),
        *_fields(c_int64, "vdso_start vdso_end vdso_clock"),
        *_fields(FutexWord, "batches_asked batches_done"),
        ("call_count", c_int64),
        ("calls", SystemCall * MOST_CALLS),
        ("call_data", c_char * (1 << 16)),
        *_fields(FutexWord, "trap_lock trap_turn"),
        ("trap", SystemCall),
        *_fields(c_int64, "write_position write_size"),
        ("trap_path", c_char * PAGE),
        ("windows", WriteWindow * WINDOWS),
        *_fields(c_uint64, "text_written text_read"),
        ("text", c_char * (2 * TEXT_SIZE)),
    )
