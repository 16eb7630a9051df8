"""The child process: its life, its memory, and system calls made within it."""

import ctypes
import errno
import functools
import mmap
import os
import struct
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...errors import WorkloadError
from .native import layout
from .native.layout import Control, FutexWord
from .system_calls import NUMBERS

Bytes = bytes | bytearray | memoryview | np.ndarray
# A system call's name and arguments. Bytes are passed by address, and a bytearray gets what the call writes to it.
RemoteCall = tuple[str, *tuple[int | bytes | bytearray, ...]]
_FUTEX, _WAIT, _WAKE = NUMBERS["futex"], 0, 1
_SPAN = struct.Struct("QQ")  # A `struct iovec`.
_MOST_AT_ONCE = 1 << 30


@functools.cache
def libc() -> ctypes.CDLL:
    library = ctypes.CDLL(None, use_errno=True)
    library.syscall.restype = library.getauxval.restype = ctypes.c_long
    library.syscall.argtypes = [ctypes.c_long] * 7
    for copy in (library.process_vm_readv, library.process_vm_writev):
        copy.argtypes = [ctypes.c_int, *[ctypes.c_char_p, ctypes.c_ulong] * 2, ctypes.c_ulong]
    return library


def system_call(number: int, *arguments: int) -> int:
    """Makes one in this process."""
    result = libc().syscall(number, *arguments, *[0] * (6 - len(arguments)))
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


_fence = threading.Lock()


def set_word(word: FutexWord, value: int) -> None:
    word.value = value
    with _fence:  # A locked instruction, without which x86 may read `sleepers` before the value is seen.
        has_sleepers = word.sleepers
    if has_sleepers:
        libc().syscall(_FUTEX, ctypes.addressof(word), _WAKE, 2**31 - 1, 0, 0, 0)


def wait_while(word: FutexWord, value: int, timeout: float) -> None:
    """May return early. Only the supervisor may wait on this word."""
    stop_spinning = time.perf_counter() + min(timeout, 100e-6)
    while time.perf_counter() < stop_spinning:
        if word.value != value:
            return
        os.sched_yield()
    limit = (ctypes.c_long * 2)(*divmod(int(min(timeout, 3600) * 1e9), 10**9))
    word.sleepers = 1
    libc().syscall(_FUTEX, ctypes.addressof(word), _WAIT, value, ctypes.addressof(limit), 0, 0)
    word.sleepers = 0


class Loader:
    """Starts with no program in it. It is killed when this process ends."""

    def __init__(self, code: bytes, arguments: Sequence[str]) -> None:
        self.code = code
        self.status: int | None = None  # Negative for a signal.
        self.memory_file = os.memfd_create("slicewise")
        os.ftruncate(self.memory_file, layout.SHARED_OFFSET + layout.SHARED_SIZE)
        self.memory = mmap.mmap(self.memory_file, ctypes.sizeof(Control))
        self.control = Control.from_buffer(self.memory)
        self.control.supervisor_id = os.getpid()
        self.lasting = self.control.lasting

        # Stdin, stdout and stderr are pipes only to have an identity. Nothing passes through them.
        self._pipes = [os.pipe() for _ in range(3)]
        self.stream_descriptors = [writing for _, writing in self._pipes]
        self._streams = {
            identity(os.fstat(one)): number for number, one in enumerate(self.stream_descriptors)
        }

        started: Future[subprocess.Popen] = Future()
        self._parent = threading.Thread(target=self._start_and_wait, args=(arguments, started), daemon=True)
        self._parent.start()
        try:
            self._child = started.result()
            self.pid = self._child.pid
            self._agent_id = self.call("gettid")
            # Unlike /proc/PID, this outlasts the first thread.
            self.proc = Path(f"/proc/{self.pid}/task/{self._agent_id}")
            self.read(layout.LOADER_ADDRESS, 1)
        except OSError as error:
            self.close()
            raise WorkloadError(
                f"This system does not let Slicewise start a program and read its memory: {error}. That needs "
                "memfd_create, /proc, process_vm_readv, kernel.yama.ptrace_scope below 2, and no `ulimit -v`."
            ) from error

    def _start_and_wait(self, arguments: Sequence[str], started: Future) -> None:
        """Linux kills the child when the thread that started it ends, so that is a thread of its own."""
        try:
            with os.fdopen(os.memfd_create("loader"), "wb") as file:
                file.write(self.code)
                file.flush()
                child = subprocess.Popen(
                    arguments,
                    executable=f"/proc/self/fd/{file.fileno()}",
                    env={},
                    stdin=self.memory_file,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[file.fileno(), *self.stream_descriptors],
                    start_new_session=True,
                )
        except Exception as error:
            started.set_exception(error)
            return
        started.set_result(child)
        self.status = child.wait()
        set_word(self.control.doorbell, self.control.doorbell.value + 1)

    def kill(self) -> None:
        if self._parent.is_alive():
            with suppress(AttributeError):  # It never started.
                self._child.kill()
            self._parent.join()

    def close(self) -> None:
        self.kill()
        if self._pipes:
            for descriptor in (self.memory_file, *(end for pipe in self._pipes for end in pipe)):
                os.close(descriptor)
            self._pipes = []

    def is_dying(self) -> bool:
        """After an error. Its memory and files are gone some time before its status is known."""
        try:
            self.call("gettid")
        except ProcessLookupError:
            return True
        return False

    def check_alive(self) -> None:
        if self.status is not None:
            raise ProcessLookupError(f"the program has ended with status {self.status}")

    def stream_of(self, file: os.stat_result) -> int | None:
        return self._streams.get(identity(file))

    def read(self, address: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        self.copy_out(address, ctypes.addressof(buffer), size)
        return buffer.raw

    def write(self, address: int, data: Bytes) -> None:
        flat = np.frombuffer(data, np.uint8)
        self.copy_in(address, flat.ctypes.data, flat.size)

    def read_some(self, address: int, buffer: Bytes) -> int:
        """Reads up to the first page that cannot be read, and returns how many bytes that was."""
        flat = np.frombuffer(buffer, np.uint8)
        return self._copy(libc().process_vm_readv, address, flat.ctypes.data, flat.size)

    def copy_out(self, address: int, ours: int, size: int) -> None:
        """From the program's memory to this process's."""
        if self._copy(libc().process_vm_readv, address, ours, size) < size:
            raise OSError(errno.EFAULT, os.strerror(errno.EFAULT))

    def copy_in(self, address: int, ours: int, size: int) -> None:
        if self._copy(libc().process_vm_writev, address, ours, size) < size:
            raise OSError(errno.EFAULT, os.strerror(errno.EFAULT))

    def _copy(self, function: Callable[..., int], address: int, ours: int, size: int) -> int:
        """Returns how many bytes it copied before a bad address. Linux takes under 2 GiB at once."""
        done = 0
        while done < size:
            self.check_alive()  # Its id may since have been given to another.
            part = min(size - done, _MOST_AT_ONCE)
            local, remote = _SPAN.pack(ours + done, part), _SPAN.pack(address + done, part)
            copied = function(self._agent_id, local, 1, remote, 1, 0)
            if copied < 0 and (number := ctypes.get_errno()) != errno.EFAULT:
                raise OSError(number, os.strerror(number))
            if copied < part:
                return done + max(copied, 0)
            done += part
        return done

    def call(self, name: str, *arguments: int | bytes | bytearray) -> int:
        return self.calls([(name, *arguments)])[0]

    def calls(self, calls: Sequence[RemoteCall], may_fail: bool = False) -> list[int]:
        """Has the agent make them, in order. A failure raises, or with `may_fail` gives a negative errno."""
        results = []
        for start in range(0, len(calls), layout.MOST_CALLS):
            results += self._call_batch(calls[start : start + layout.MOST_CALLS])
        for (name, *_), result in zip(calls, results, strict=True):
            if result < 0 and not may_fail:
                raise OSError(-result, f"{name}: {os.strerror(-result)}")
        return results

    def _call_batch(self, calls: Sequence[RemoteCall]) -> list[int]:
        self.check_alive()
        control, offset, outputs = self.control, Control.call_data.offset, []
        for slot, (name, *arguments) in zip(control.calls, calls, strict=False):
            slot.number = NUMBERS[name]
            for index, argument in enumerate([*arguments, *[0] * (6 - len(arguments))]):
                slot.arg[index] = argument if isinstance(argument, int) else layout.CONTROL_ADDRESS + offset
                if not isinstance(argument, int):
                    struct.pack_into(f"{len(argument) + 1}s", self.memory, offset, bytes(argument))
                    outputs += [(argument, offset)] if isinstance(argument, bytearray) else []
                    offset += len(argument) // 8 * 8 + 8
        control.call_count = len(calls)
        done = control.batches_asked.value
        set_word(control.batches_asked, done + 1)
        while control.batches_done.value == done:
            self.check_alive()
            wait_while(control.batches_done, done, 0.02)
        for buffer, offset in outputs:
            buffer[:] = self.memory[offset : offset + len(buffer)]
        return [slot.result for slot in control.calls[: len(calls)]]


def identity(file: os.stat_result) -> tuple[int, int]:
    return file.st_dev, file.st_ino
