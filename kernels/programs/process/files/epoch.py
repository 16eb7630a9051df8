"""The log of how files were at one checkpoint, as far as they have changed before the next, and its undoing.

Records say how things were, and not what was done. So undoing them again, after a kill, does no harm.
"""

import errno
import json
import os
import shutil
import stat
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

_HEADER = struct.Struct("III")


class Before(NamedTuple):
    """How a path was.

    absent: there was nothing.
    folder: there was one, with `mode`.
    kept:   the name was that of a file, which the epoch's folder holds as `copy`.
    file:   it had `size`, `mode` and `mtime`.
    block:  it had the record's data at `offset`.
    """

    kind: str
    path: str
    mode: int = 0
    size: int = 0
    mtime: int = 0
    offset: int = 0
    copy: str = ""


def sync(paths: Iterable[Path]) -> None:
    """Syncs those that are files or folders."""
    for path in paths:
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        except PermissionError:
            os.sync()
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL):
                raise


def status_of(path: Path) -> os.stat_result | None:
    """None if there is nothing there, or if a symbolic link has replaced one of its folders."""
    is_there = os.path.lexists(path) and os.path.realpath(path.parent) == str(path.parent)
    return path.lstat() if is_there else None


def is_folder(path: Path) -> bool:
    return bool((file := status_of(path)) and stat.S_ISDIR(file.st_mode))


@contextmanager
def accessible(path: Path) -> Iterator[None]:
    """A program may write a file that it has made read-only, through a descriptor that it had opened before."""
    mode = path.stat().st_mode
    must_change = not os.access(path, os.R_OK | os.W_OK) and path.stat().st_uid == os.getuid()
    if must_change:
        path.chmod(mode | stat.S_IRUSR | stat.S_IWUSR)
    try:
        yield
    finally:
        if must_change:
            path.chmod(mode)


def with_parents(paths: Iterable[Path]) -> set[Path]:
    return {one for path in paths for one in (path, path.parent)}


class Epoch:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._log = folder / "log"
        self._size = 0

    def append(self, records: Iterable[tuple[Before, bytes]]) -> None:
        """They are on the disk when this returns."""
        with os.fdopen(os.open(self._log, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as log:
            log.seek(self._size)  # A full disk may have left half a record.
            for record, data in records:
                text = json.dumps(record).encode()
                log.writelines(
                    [_HEADER.pack(zlib.crc32(data, zlib.crc32(text)), len(text), len(data)), text, data]
                )
            log.flush()
            os.fdatasync(log)
            if not self._size:
                sync([self.folder, self.folder.parent])
            self._size = log.tell()

    def records(self) -> Iterator[tuple[Before, bytes]]:
        """Ends at a record that is not whole, since its change was never made."""
        with suppress(FileNotFoundError), self._log.open("rb") as log:
            while len(header := log.read(_HEADER.size)) == _HEADER.size:
                checksum, text_size, data_size = _HEADER.unpack(header)
                text, data = log.read(text_size), log.read(data_size)
                if not text or checksum != zlib.crc32(data, zlib.crc32(text)):
                    return
                yield Before(*json.loads(text)), data

    def undo(self) -> None:
        """Puts the files back, syncs them, and empties the log."""
        records = [record for record, _ in self.records()]
        self._undo_names(records)
        for record, data in self.records():
            if record.kind == "block" and (path := Path(record.path)).exists():
                with accessible(path), path.open("r+b") as file:
                    file.seek(record.offset)
                    file.write(data)
        for record in reversed(records):  # A folder may have several, and the first is the oldest.
            if record.kind == "file" and (path := Path(record.path)).exists():
                if path.is_file() and path.stat().st_size != record.size:
                    with accessible(path):
                        os.truncate(path, record.size)
                with suppress(PermissionError):  # Only its owner may.
                    path.chmod(record.mode)
                    os.utime(path, ns=(record.mtime, record.mtime))
        sync(with_parents(Path(record.path) for record in records))
        self._log.unlink(missing_ok=True)
        sync([self.folder])
        for kept in self.folder.iterdir():
            kept.unlink()

    def _undo_names(self, records: list[Before]) -> None:
        names = sorted(
            (one for one in records if one.kind in ("absent", "folder", "kept")), key=lambda one: one.path
        )
        for record in reversed(names):  # A folder's contents go before it does.
            path = Path(record.path)
            if is_folder(path):
                if record.kind != "folder":
                    path.rmdir()
            elif status_of(path):
                path.unlink()
        for record in names:
            path = Path(record.path)
            if record.kind == "folder":
                path.mkdir(exist_ok=True)
                with suppress(PermissionError):
                    path.chmod(record.mode)
            elif record.kind == "kept":
                link_or_copy(self.folder / record.copy, path)


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:
        shutil.copy2(source, target, follow_symlinks=False)
