"""PTX interpreters in place of a whole program's GPUs."""

import ctypes
import os
import time
from bisect import bisect_right

import numpy as np
from ptx_interpreter import HEAP, REPORTS, Interpreter
from slicewise.kernels.errors import DeviceError
from slicewise.kernels.ptx.addresses import ADDRESSES
from slicewise.kernels.ptx.parser import parse

# Those of an RTX 2060, with two multiprocessors. Any other that CUDA 12 has is 0.
ATTRIBUTES = {
    1: 1024,
    2: 1024,
    3: 1024,
    4: 64,
    5: 2**31 - 1,
    6: 65535,
    7: 65535,
    8: 49152,
    9: 65536,
    10: 32,
    12: 65536,
}
ATTRIBUTES |= {
    16: 2,
    19: 1,
    39: 1024,
    41: 1,
    75: 7,
    76: 5,
    81: 65536,
    82: 65536,
    83: 1,
    89: 1,
    97: 65536,
    106: 16,
}
MEMORY = 2**32


class NativeModule:
    """It is only asked about."""

    def __init__(self, ptx):
        self.parsed = parse(ptx)


class ProgramInterpreter(Interpreter):
    """A `ProgramMachine`. It reaches pinned memory, and a copy reaches any memory of this process.

    Launches that have no slot run as late as they may, so that whatever fails to wait for them goes wrong.
    """

    addresses, is_rationed = ADDRESSES, False

    def __init__(self, pinned, attributes=(), size=MEMORY):
        super().__init__(clock=time.monotonic_ns)
        self.attributes, self.size, self.can_pin = ATTRIBUTES | dict(attributes), size, True
        self.backed, self.pinned, self.modules = {}, pinned, 0
        self.unawaited, self.awaited, self._is_in_slot, self._looks = [], 0, False, 0

    def select(self):
        pass

    def attribute(self, number):
        return self.attributes.get(number, 0 if 0 < number < 135 else None)

    def limit(self, number):
        return {0: 1024, 1: 2**20, 2: 2**23}.get(number)

    def identity(self):
        return "PTX interpreter", bytes(16), 13000

    def memory(self):
        return self.size - sum(map(len, (*self.backed.values(), *self.regions.values()))), self.size

    def back(self, address, size):
        self.backed[address] = bytearray(os.urandom(4096)) * (size // 4096)

    def release(self, address, size):
        assert len(self.backed.pop(address)) == size

    def pin(self, address, size):
        self.pinned[address] = _host(address, size) if self.can_pin else b""
        return self.can_pin

    def unpin(self, address):
        del self.pinned[address]

    def staging(self, size):
        return np.empty(size, np.uint8)

    def region(self, address):
        if REPORTS <= address < HEAP + 2**42:
            return super().region(address)
        chunks = self.backed if address < ADDRESSES.end else self.pinned
        starts = sorted(chunks)
        start = starts[index - 1] if (index := bisect_right(starts, address)) else 0
        return chunks.get(start, b""), address - start

    def copy(self, part):
        for row in range(part.rows):
            source = self._bytes(part.source + row * part.source_pitch, part.width)
            self._bytes(part.to + row * part.to_pitch, part.width)[:] = source

    def fill(self, part):
        for row in range(part.rows):
            self._bytes(part.to + row * part.to_pitch, part.width)[:] = bytes([part.source]) * part.width

    def _bytes(self, address, size):
        memory, at = self.region(address)
        if at + size <= len(memory):
            return memoryview(memory)[at : at + size]
        assert not ADDRESSES.state <= address < ADDRESSES.end, f"{size} bytes at {address:#x}"
        return _host(address, size)

    def load(self, ptx, cubin=b""):
        self.modules += 1
        return super().load(ptx) if "slicewise_next" in ptx else NativeModule(ptx)

    def unload(self, module):
        self.modules -= 1

    def enqueue(self, slot, args):
        assert not self.unawaited
        self._is_in_slot = True
        try:
            super().enqueue(slot, args)
        finally:
            self._is_in_slot = False

    def launch(self, *arguments):
        if self._is_in_slot:
            self._run(arguments)
        else:
            self.unawaited.append(arguments)

    def is_idle(self, may_wait):
        self._looks += 1
        if self.unawaited and not may_wait and self._looks % 4:
            return False
        while self.unawaited:
            self._run(self.unawaited.pop(0))
            self.awaited += 1
        return True

    def _run(self, arguments):
        try:
            super().launch(*arguments)
        except AssertionError as error:
            raise DeviceError(f"CUDA error 700: {error}", code=700) from None

    def kernel_attributes(self, module, kernel, settings):
        function, architecture = module.parsed.functions[kernel], module.parsed.architecture
        threads = int(np.prod([int(one) for one in function.directives.get("maxntid", [1024])]))
        shared = sum(one.size for one in function.variables if one.space == "shared")
        found = [threads, shared, 0, 0, 32, architecture, 75, 0, 49152 - shared, -1]
        return [settings.get(number, value) for number, value in enumerate(found)]

    def occupancy(self, module, kernel, threads, shared):
        return min(16, 1024 // threads, 65536 // max(1, shared))


def _host(address, size):
    return memoryview((ctypes.c_uint8 * size).from_address(address)).cast("B")


def open_interpreters(uuids, self_test=b"", **options):
    pinned = {}
    return [ProgramInterpreter(pinned, **options) for _ in uuids]
