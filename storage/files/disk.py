"""A store in a folder on a disk."""

import errno
import glob
import os
import shutil
import stat
import sys
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import StoreError, moved_or_deleted
from .base import PRIVATE, File, Files, Operation
from .modes import OWNER, widest_mode

if sys.platform == "win32":
    from .windows import is_in_use, patiently, read_bytes, unlink
else:
    read_bytes, unlink = Path.read_bytes, Path.unlink

# A write mostly waits for its sync, so the number of cores, which is the default, is too few.
FILES_AT_ONCE = 16


class Disk(Files):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.root = self._folder = Path(path).expanduser().resolve()

    def read(self, key: str) -> File:
        """Without TensorStore, which takes longer to import than `status` may take."""
        try:
            return File(read_bytes(self._folder / key))
        except FileNotFoundError:
            return File(None)

    def write_copy(self, key: str, content: bytes, originals: Sequence[Path]) -> None:
        """Without TensorStore, which cannot be told a mode."""
        if os.name != "posix":
            super().write_copy(key, content, originals)
            return
        file = self._folder / key
        self.make_folders([key.rpartition("/")[0]])
        mode = 0o666 & widest_mode(originals, file.parent)
        partial = file.with_name(f"{file.name}.{uuid.uuid4().hex}.partial")
        try:
            with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as opened:
                opened.write(content)
                opened.flush()
                os.fsync(opened.fileno())
            with suppress(FileNotFoundError):  # Another writer has finished first, and cleared up.
                partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)
        for left in file.parent.glob(f"{glob.escape(file.name)}.*.partial"):  # By a writer that died.
            left.unlink(missing_ok=True)
        _sync_folder(file.parent)
        if sys.platform == "darwin":
            _flush_drive(self._folder)

    def make_root(self, like: Files | None = None) -> None:
        _make_folder(self._folder)
        if like and os.name == "posix":
            originals = [like.root / PRIVATE] if isinstance(like.root, Path) else []
            allowed = OWNER | widest_mode(originals, self._folder)
            if (mode := stat.S_IMODE(self._folder.stat().st_mode)) & 0o777 & ~allowed:
                self._folder.chmod(mode & (allowed | ~0o777))

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            unlink(self._folder / key, missing_ok=True)

    def delete_folder(self, folder: str) -> None:
        shutil.rmtree(self._folder / folder, ignore_errors=True)

    def room(self) -> float:
        return shutil.disk_usage(self._nearest()).free

    def list(self, folder: str) -> list[str]:
        return [f"{folder}/{file.name}".lstrip("/") for file in (self._folder / folder).glob("*")]

    def make_folders(self, folders: Iterable[str]) -> None:
        """TensorStore would make them too, but without syncing their parents."""
        for folder in folders:
            self._require_root()
            _make_folder(self._folder / folder)

    def check_usable(self) -> None:
        if self._folder.exists() and not self._folder.is_dir():
            raise StoreError(f"{self.root} is a file, and a store is a folder. Name a new one.")

    def check_writable(self) -> None:
        nearest = self._nearest()
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise StoreError(
                f"The store cannot be written: {nearest} is {'read-only' if nearest.is_dir() else 'a file'}."
            )

    def _perform(self, operations: Sequence[Operation]) -> Any:
        if sys.platform != "win32":
            return super()._perform(operations)

        def finish(start: Operation, started: Any) -> Any:
            """Only what failed is repeated: a conditional write that has landed would lose to itself."""
            first = [started]
            return patiently(lambda: self._results([first.pop() if first else start()]))()[0]

        futures = [start() for start in operations]
        try:
            return self._results(futures)
        except OSError as error:
            if not is_in_use(error):
                raise
        return list(map(finish, operations, futures))

    def _write_all(self, writes: Sequence[Operation]) -> Any:
        self._require_root()
        stamps = super()._write_all(writes)
        if sys.platform == "darwin" and writes:
            _flush_drive(self._folder)
        return stamps

    def _require_root(self) -> None:
        """A write would make the folder of a moved store again, and that would be in the way of moving it back."""
        if not self._folder.is_dir():
            raise moved_or_deleted(self.root)

    def _open(self) -> Any:
        import tensorstore

        try:
            spec = {"driver": "file", "path": f"{self._folder.as_posix()}/"}
            return tensorstore.KvStore.open(spec | {"file_io_concurrency": {"limit": FILES_AT_ONCE}}).result()
        except ValueError:
            raise StoreError(f"TensorStore does not accept the path {self.root}. Choose another.") from None

    def _nearest(self) -> Path:
        return next(
            path for path in (self._folder / PRIVATE, self._folder, *self._folder.parents) if path.exists()
        )


def _flush_drive(folder: Path) -> None:
    """On macOS, fsync leaves what it wrote in the drive's cache. This empties that, for all files."""
    assert sys.platform == "darwin"
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):  # As on a network share.
            raise
    finally:
        os.close(descriptor)


def _make_folder(folder: Path) -> None:
    if folder.is_dir():
        return
    _make_folder(folder.parent)
    folder.mkdir(exist_ok=True)
    if os.name == "posix":  # Windows cannot open a folder to sync it.
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
