"""Writes a file whole or not at all, and never over one of the user's own.

A file of ours has a stamp near its end, with the checksum of all its bytes. Attributes would not do: they stay in a
file that the user has added to, and libraries copy them into new ones.
"""

import os
import re
import shutil
import stat
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import google_crc32c

from ..errors import StoreError

# A comment in HTML and SVG. The readers of HDF5, PNG and PDF ignore what follows a file's end.
BLANK_STAMP = b"<!-- Written by Slicewise: 00000000 -->"
# These are read from the end, so their writers place the blank stamp.
STAMPED_BY_WRITER = ".npz", ".parquet"
TAIL_BYTES, BLOCK_BYTES = 2**16, 2**22

_DIGITS = re.compile(rb"<!-- Written by Slicewise: ([0-9a-f]{8}) -->")


@contextmanager
def replacing(file: str | os.PathLike[str], overwrite: bool = False) -> Iterator[Path]:
    """Gives the path to write to. That then takes the place of `file`, with the mode and the group that it had."""
    named = Path(file).expanduser()
    target = Path(os.path.realpath(named))  # A link stays one.
    seen = _replaceable(target, overwrite)
    partial = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        partial.touch(0o600 if seen else 0o666, exist_ok=False)
    except OSError as error:
        raise StoreError(f"{file} cannot be written: {error.strerror}.") from None
    try:
        yield partial
        with partial.open("r+b") as written:
            _stamp(written, is_placed=named.suffix.lower() in STAMPED_BY_WRITER)
            os.fsync(written.fileno())
        if _version(target) != seen:
            _replaceable(target, overwrite)
        if target.exists():
            _copy_permissions(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def check_replaceable(file: str | os.PathLike[str], overwrite: bool) -> None:
    """For a command that has long work to do before it writes."""
    _replaceable(Path(file).expanduser(), overwrite)


def _version(file: Path) -> tuple[int, ...]:
    with suppress(OSError):
        found = file.stat()
        return found.st_ino, found.st_size, found.st_mtime_ns
    return ()


def _replaceable(target: Path, overwrite: bool) -> tuple[int, ...]:
    """Returns the version of the file that may be replaced, or nothing if there is none."""
    if not (version := _version(target)):
        return version
    if not target.is_file():
        raise StoreError(f"{target} is {'a folder' if target.is_dir() else 'no regular file'}. Name a file.")
    if not target.stat().st_mode & stat.S_IWUSR:
        raise StoreError(f"{target} is read-only. Name another file, or make it writable.")
    if not overwrite and target.stat().st_size and not _is_ours(target):
        raise StoreError(
            f"{target} exists, and Slicewise did not write it, or it has been changed since. "
            "Name another file, or add --overwrite to replace it."
        )
    return version


def _is_ours(target: Path) -> bool:
    with suppress(OSError), target.open("rb") as file:
        if (place := _place_of_digits(file)) is not None:
            file.seek(place)
            return file.read(8) == _checksum(file, place)
    return False


def _stamp(file: BinaryIO, is_placed: bool) -> None:
    if not is_placed:
        file.seek(0, os.SEEK_END)
        file.write(b"\n" + BLANK_STAMP + b"\n")
    place = _place_of_digits(file)
    assert place is not None
    digits = _checksum(file, place)
    file.seek(place)
    file.write(digits)
    file.flush()


def _place_of_digits(file: BinaryIO) -> int | None:
    start = file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
    return max((start + found.start(1) for found in _DIGITS.finditer(file.read())), default=None)


def _checksum(file: BinaryIO, place: int) -> bytes:
    """Of all but the eight digits at `place`."""
    file.seek(0)
    checksum = 0
    while block := file.read(min(BLOCK_BYTES, place - file.tell())):
        checksum = google_crc32c.extend(checksum, block)
    file.seek(place + 8)
    return b"%08x" % google_crc32c.extend(checksum, file.read())


def _copy_permissions(old: Path, new: Path) -> None:
    shutil.copystat(old, new)  # With any access control list of Linux.
    os.utime(new)
    if sys.platform != "win32" and (found := old.stat()).st_gid != new.stat().st_gid:
        try:
            os.chown(new, -1, found.st_gid)
        except PermissionError:  # Our own group must not gain what that one had.
            new.chmod(stat.S_IMODE(found.st_mode) & ~stat.S_IRWXG)
