"""Finds the PTX in a fatbin, the container in which nvcc puts a source file's device code."""

import re
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from numcodecs import LZ4, Zstd

from ...errors import WorkloadError

MAGIC = 0xBA55ED50
HEADER = struct.Struct("<I2xHQ")  # The magic number, the size of this header, and that of the rest.
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTD = 0x2000, 0x8000
_DEVICE_RUNTIME = re.compile(r"(?m)^\.(visible|weak) \.func .*cudaCDP2")
_ONE_CARD = re.compile(r"(?m)^\.target sm_\d+a")


class FatbinEntry(NamedTuple):
    kind: int
    architecture: int
    flags: int
    size: int  # Once it is decompressed.
    stored: memoryview

    def content(self) -> bytes:
        if self.flags & _ZSTD:
            return bytes(Zstd().decode(self.stored))
        if self.flags & _LZ4:
            return bytes(LZ4().decode(struct.pack("<I", self.size) + self.stored))
        return bytes(self.stored)


def fatbins_in(section: bytes) -> Iterator[bytes]:
    """They lie one after another, with padding."""
    at = 0
    while (at := section.find(struct.pack("<I", MAGIC), at)) >= 0:
        size = sum(HEADER.unpack_from(section, at)[1:])
        yield section[at : at + size]
        at += max(size, HEADER.size)


def _entries(fatbin: bytes) -> Iterator[FatbinEntry]:
    at = HEADER.unpack_from(fatbin)[1]
    while at + _ENTRY.size <= len(fatbin):
        kind, header, padded, compressed, architecture, flags, size = _ENTRY.unpack_from(fatbin, at)
        at += max(header, _ENTRY.size)
        yield FatbinEntry(
            kind, architecture, flags, size, memoryview(fatbin)[at : at + (compressed or padded)]
        )
        at += padded


def has_ptx(fatbin: bytes) -> bool:
    return any(one.kind == _PTX for one in _entries(fatbin))


def ptx_in(fatbin: bytes, architecture: int | None) -> str:
    """The latest that suits the card, or any card. It is empty if the fatbin has no kernels either."""
    entries = sorted(_entries(fatbin), key=lambda one: -one.architecture)
    for one in entries:
        if one.kind == _PTX and one.architecture <= (architecture or one.architecture):
            text = one.content().rstrip(b"\0").decode(errors="replace")
            if architecture in (None, one.architecture) or not _ONE_CARD.search(text):
                return text
    if all(one.kind == _CUBIN and b".text." not in one.content() for one in entries):
        return ""
    found = ", ".join(f"compute_{one.architecture}" for one in entries if one.kind == _PTX)
    raise WorkloadError(
        f"has PTX only for {found}, which this GPU cannot use. Build it with -arch=sm_{architecture}."
        if found
        else "has kernels with no PTX, and only PTX can be made to pause. Build it with an option such as "
        f"-arch=sm_{architecture or 75}, and without -dlto."
    )


def ptx_of_parts(fatbins: Iterable[bytes], architecture: int | None) -> list[str]:
    """Without NVIDIA's device runtime, which serves only kernels that launch others. Those are refused."""
    return [ptx_in(one, architecture) for one in fatbins if not _DEVICE_RUNTIME.search(ptx_in(one, None))]
