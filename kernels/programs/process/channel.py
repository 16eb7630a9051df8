"""The supervisor's end of channel.h, and of the program's output."""

import ctypes
import mmap
import struct
from contextlib import suppress
from itertools import groupby

import numpy as np

from .loader import Loader, set_word, system_call
from .native import layout
from .native.layout import (
    HEADER_SIZE,
    PAGE,
    RING_SIZE,
    SHARED_ADDRESS,
    SHARED_SIZE,
    Control,
    Lasting,
    Mailbox,
)
from .system_calls import NUMBERS

_HEADER = struct.Struct("3I")
_RING, _MAILBOXES, _TEXT = Lasting.ring.offset, Lasting.mailboxes.offset, Control.text.offset
MAP_NORESERVE, MAP_FIXED_NOREPLACE = 0x4000, 0x100000


# Who asks, and the payload. An asker stays valid across a restore, and is 0 if it wants no reply.
Request = tuple[int, bytes]


class Channel:
    def __init__(self, loader: Loader) -> None:
        self._memory = loader.memory
        self._sent, self._received = loader.lasting.sent, loader.lasting.received
        self._mailboxes = loader.lasting.mailboxes

    def is_empty(self) -> bool:
        return self._sent.value == self._received.value

    def receive(self) -> list[Request]:
        memory, position, end, requests = self._memory, self._received.value, self._sent.value, []
        while position != end:
            at = _RING + position % RING_SIZE
            asker, size, whole = _HEADER.unpack_from(memory, at)
            requests.append((asker, memory[at + HEADER_SIZE : at + HEADER_SIZE + size]))
            position = (position + whole) % 2**32
        set_word(self._received, position)
        return requests

    def answer(self, asker: int, reply: bytes) -> None:
        mailbox = self._mailboxes[asker - 1]
        if len(reply) > layout.MOST_REPLY or mailbox.turn.value != layout.ASKED:
            raise ValueError(f"Asker {asker} is not waiting for a reply of {len(reply)} bytes.")
        at = _MAILBOXES + (asker - 1) * ctypes.sizeof(Mailbox) + Mailbox.reply.offset
        self._memory[at : at + len(reply)] = reply
        mailbox.size = len(reply)
        set_word(mailbox.turn, layout.ANSWERED)


class ProgramOutput:
    """What the program has written to streams 1 and 2, in its order."""

    def __init__(self, loader: Loader) -> None:
        self._memory, self._control = loader.memory, loader.control
        self._pieces: list[tuple[int, bytes]] = []
        self._count_at_save: int | None = None

    def _collect(self) -> None:
        position, end = self._control.text_read, self._control.text_written
        while position != end:
            at = _TEXT + position % layout.TEXT_SIZE
            stream, size, whole = _HEADER.unpack_from(self._memory, at)
            self._pieces.append((stream, self._memory[at + HEADER_SIZE : at + HEADER_SIZE + size]))
            position += whole
        self._control.text_read = position

    def add(self, stream: int, text: bytes) -> None:
        """For a write that did not go through the buffer."""
        self._collect()
        self._pieces.append((stream, text))

    def mark_save(self) -> None:
        self._collect()
        self._count_at_save = len(self._pieces)

    def take(self) -> list[tuple[int, bytes]]:
        self._collect()
        taken = self._pieces[: self._count_at_save]
        del self._pieces[: len(taken)]
        self._count_at_save = None
        runs = groupby(taken, lambda piece: piece[0])
        return [(stream, b"".join(text for _, text in run)) for stream, run in runs]


class SharedRegion:
    """Memory at the same address in both processes. `array` must not be used once the `Process` is closed."""

    address, size = SHARED_ADDRESS, SHARED_SIZE

    def __init__(self, loader: Loader) -> None:
        flags = mmap.MAP_SHARED | MAP_NORESERVE | MAP_FIXED_NOREPLACE
        access = mmap.PROT_READ | mmap.PROT_WRITE
        arguments = self.address, self.size, access, flags, loader.memory_file, layout.SHARED_OFFSET
        if system_call(NUMBERS["mmap"], *arguments) != self.address:
            raise OSError(f"This process already uses the addresses from {self.address:#x}.")
        self.array = np.ctypeslib.as_array((ctypes.c_uint8 * self.size).from_address(self.address))

    def free(self, address: int, size: int) -> None:
        """Gives whole pages back to the system. They then read as zeros, and are in no image."""
        offset = address - self.address
        if address % PAGE or size % PAGE or not 0 <= offset <= self.size - size:
            raise ValueError(f"{size} bytes at {address:#x} are not whole pages of the shared region.")
        with suppress(OSError):
            system_call(NUMBERS["madvise"], address, size, mmap.MADV_REMOVE)
            return
        self.array[offset : offset + size] = 0  # gVisor cannot give them back.

    def close(self) -> None:
        del self.array
        system_call(NUMBERS["munmap"], self.address, self.size)
