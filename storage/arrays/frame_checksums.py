"""The checksum of each frame of an array, so that one frame can be checked without reading the others.

The head has only that of all the frames together. A file lists each one's, and is believed only if they combine to the
head's. So it needs no fence and no twin: where it falls short, the frames' own files serve.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import Damaged
from ..files.base import PRIVATE, Files, seal
from ..schema.head import Head
from .checksums import combine, combine_all, without_padding
from .frame_files import FrameFiles
from .table import checksum

CHECKSUMS = f"{PRIVATE}/frame-checksums"

Sums = NDArray[np.uint32]


def list_key(name: str) -> str:
    return f"{CHECKSUMS}/{name}"


def read(files: Files, head: Head, name: str) -> Sums:
    counted, array = head.lane_progress.frames, FrameFiles(head, name)
    listed = np.empty(0, np.uint32)
    with suppress(Damaged):
        listed = np.frombuffer(files.unseal(list_key(name)), np.uint32)[: counted.rows]
    for believed in dict.fromkeys((len(listed), 0)):
        rest = _from_frames(files, array, range(believed, counted.rows))
        sums = np.concatenate([listed[:believed], rest])
        if combine_all(sums, array.frame.nbytes) == counted.sums.get(name, 0):
            return sums
    raise Damaged(files.root, f"frames/{name}", "has a chunk that belongs elsewhere")


def write(files: Files, head: Head, name: str, added: Sequence[int] = ()) -> None:
    """List those of the head's frames and the `added` ones, unless an old frame is damaged. That is for `verify`."""
    with suppress(Damaged):
        sums = np.concatenate([read(files, head, name), np.array(added, np.uint32)])
        files.make_folders([CHECKSUMS])
        files.write(list_key(name), seal(sums.tobytes()))


def _from_frames(files: Files, array: FrameFiles, numbers: range) -> Sums:
    if array.batch_size > 1:
        return np.array([checksum(data) for n in numbers for data in array.read(files, n)], np.uint32)
    sums, grid = np.zeros(len(numbers), np.uint32), array.frame
    for chunk in grid.chunks() if numbers else ():
        stated = np.array([_stated(files, array.prefix(n) + chunk.name) for n in numbers], np.uint32)
        sums = combine(sums, without_padding(stated, grid.chunk_bytes - chunk.size), chunk.size)
    return sums


def _stated(files: Files, key: str) -> int:
    """The checksum at a file's end. Only a disk gives that without the rest."""
    if isinstance(files.root, Path):
        with suppress(OSError), (files.root / key).open("rb", buffering=0) as file:
            file.seek(-4, os.SEEK_END)
            return int.from_bytes(file.read(4), "little")
    files.unseal(key, whole := files.read(key))
    return int.from_bytes((whole.content or b"")[-4:], "little")
