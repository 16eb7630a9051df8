"""Saves the program's mappings and their pages, and maps them again."""

import ctypes
import errno
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..channel import MAP_FIXED_NOREPLACE, MAP_NORESERVE
from ..loader import Loader, libc
from ..native import layout
from ..native.layout import PAGE
from ..system_calls import CannotResume
from .image import CHUNK, PRIVATE, SHARED, ImageWriter, runs_of

READ, WRITE, EXECUTE = 1, 2, 4
VDSO_FACT = 33  # AT_SYSINFO_EHDR
_LINE = re.compile(r"(?m)^(\w+)-(\w+) (.)(.)(.)(.) (\w+) \S+ \d+ *(.*)$")
_KERNELS_OWN = ("[stack]", "[v", "[uprobes]")


class MemoryMapping(NamedTuple):
    start: int
    end: int
    access: int
    path: str = ""  # In an image, only if it is to be mapped from that file again.
    offset: int = 0
    is_shared: bool = False

    @property
    def size(self) -> int:
        return self.end - self.start

    @property
    def is_programs(self) -> bool:
        is_ours = layout.SHARED_ADDRESS <= self.start < layout.LINKER_ADDRESS
        return not is_ours and not self.path.startswith(_KERNELS_OWN)


def read_mappings(loader: Loader) -> list[MemoryMapping]:
    mappings = []
    for line in _LINE.findall(os.fsdecode((loader.proc / "maps").read_bytes())):
        start, end, read, write, execute, sharing, offset, path = line
        access = READ * (read == "r") | WRITE * (write == "w") | EXECUTE * (execute == "x")
        mappings.append(
            MemoryMapping(int(start, 16), int(end, 16), access, path, int(offset, 16), sharing == "s")
        )
    return mappings


def save_private(loader: Loader, writer: ImageWriter) -> list[MemoryMapping]:
    saved = []
    for mapping in read_mappings(loader):
        if not mapping.is_programs:
            continue
        if mapping.is_shared and mapping.access & WRITE:
            raise CannotResume(f"has a shared, writable mapping of {mapping.path}")
        if mapping.is_shared and not mapping.path.endswith(" (deleted)"):
            saved.append(mapping)
            continue
        saved.append(MemoryMapping(mapping.start, mapping.end, mapping.access))
        spans = list(_spans_in_use(loader, mapping))
        is_hidden = spans and not mapping.access & READ
        if is_hidden:
            loader.call("mprotect", mapping.start, mapping.size, READ)
        for start, end in spans:
            buffer = np.empty(end - start, np.uint8)
            size = loader.read_some(start, buffer)
            # A file may end before its mapping does.
            if size < buffer.size and not mapping.path.startswith("/"):
                raise CannotResume(f"has memory at {start + size:#x} that cannot be read")
            writer.add(PRIVATE, start, buffer[:size])
        if is_hidden:
            loader.call("mprotect", mapping.start, mapping.size, mapping.access)
    return saved


def _spans_in_use(loader: Loader, mapping: MemoryMapping) -> Iterator[tuple[int, int]]:
    """Leaves out pages that were never touched, where the system tells."""
    chunks = [(start, min(start + CHUNK, mapping.end)) for start in range(mapping.start, mapping.end, CHUNK)]
    if mapping.path.startswith("/"):
        yield from chunks
    elif not (loader.proc / "pagemap").exists():
        yield from chunks if mapping.access or _is_resident(loader, mapping) else []
    else:
        with (loader.proc / "pagemap").open("rb", buffering=0) as pagemap:
            for start, end in chunks:
                entries = os.pread(pagemap.fileno(), (end - start) // PAGE * 8, start // PAGE * 8)
                is_present_or_swapped = np.frombuffer(entries, np.uint64, (end - start) // PAGE) >> 62 != 0
                for first, last in runs_of(is_present_or_swapped):
                    yield start + first * PAGE, start + last * PAGE


def _is_resident(loader: Loader, mapping: MemoryMapping) -> bool:
    pattern = rb"(?ms)^0*%x-.*?^Rss: +(\d+).*?^Swap: +(\d+)" % mapping.start
    found = re.search(pattern, (loader.proc / "smaps").read_bytes())
    return not found or found.groups() != (b"0", b"0")


def save_file(descriptor: int, start: int, end: int, space: int, writer: ImageWriter) -> None:
    """Saves that part of a file, without its holes."""
    while start < end:
        try:
            start = os.lseek(descriptor, start, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:  # Only a hole is left.
                raise
            return
        hole = min(os.lseek(descriptor, start, os.SEEK_HOLE), end)
        for at in range(start, hole, CHUNK):
            writer.add(space, at, os.pread(descriptor, min(CHUNK, hole - at), at))
        start = max(start, hole)


def save_shared(loader: Loader, in_use: int, writer: ImageWriter) -> None:
    save_file(loader.memory_file, 0, layout.Control.supervisor_id.offset, SHARED, writer)
    save_file(loader.memory_file, layout.SHARED_OFFSET, layout.SHARED_OFFSET + in_use, SHARED, writer)


def map_again(loader: Loader, mappings: list[MemoryMapping], opens_files: bool) -> None:
    """All is writable until `protect`. The loader's descriptor 0 must still be the shared memory."""
    unneeded = [own for own in read_mappings(loader) if own.path.startswith(_KERNELS_OWN)]
    if any(own.start < one.end and one.start < own.end for own in unneeded for one in mappings):
        loader.calls([("munmap", own.start, own.size) for own in unneeded], may_fail=True)
    private = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    shared = layout.SHARED_ADDRESS, layout.SHARED_SIZE
    _map(loader, [(*shared, READ | WRITE, mmap.MAP_SHARED, 0, layout.SHARED_OFFSET)])
    loader.calls([("madvise", *shared, mmap.MADV_DONTDUMP)], may_fail=True)
    copied = [one for one in mappings if not (one.path and opens_files)]
    _map(loader, [(one.start, one.size, READ | WRITE, private, -1, 0) for one in copied])
    for one in mappings:
        if one.path and opens_files:
            map_file(loader, one)


def find_vdso(loader: Loader) -> range:
    """Gives the loader Linux's fast clock, if it is still mapped. It lies within the vDSO as it does in ours."""
    control = loader.control
    for own in read_mappings(loader):
        if own.path == "[vdso]":
            with suppress(OSError, AttributeError):
                clock = ctypes.CDLL("linux-vdso.so.1")["__vdso_clock_gettime"]
                offset = ctypes.c_long.from_buffer(clock).value - libc().getauxval(VDSO_FACT)
                control.vdso_start, control.vdso_end = own.start, own.end
                control.vdso_clock = own.start + offset
    return range(control.vdso_start, control.vdso_end)


def map_file(loader: Loader, mapping: MemoryMapping) -> None:
    descriptor = loader.call(
        "open", os.fsencode(mapping.path), os.O_RDWR if mapping.access & WRITE else os.O_RDONLY
    )
    _map(loader, [(mapping.start, mapping.size, mapping.access, mmap.MAP_SHARED, descriptor, mapping.offset)])
    loader.call("close", descriptor)


def _map(loader: Loader, arguments: list[tuple[int, ...]]) -> None:
    fixed = MAP_FIXED_NOREPLACE | MAP_NORESERVE
    calls = [("mmap", at, size, access, flags | fixed, *file) for at, size, access, flags, *file in arguments]
    if loader.calls(calls) != [at for at, *_ in arguments]:  # Old kernels take the address as a mere hint.
        raise OSError("The program's memory cannot be put at its addresses.")


def protect(loader: Loader, mappings: list[MemoryMapping]) -> None:
    loader.calls(
        [("mprotect", one.start, one.size, one.access) for one in mappings if one.access != READ | WRITE]
    )
