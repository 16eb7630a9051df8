"""The store's files, through TensorStore: each write is atomic, durable and conditional."""

import errno
import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import google_crc32c

from .errors import Damaged, StoreError

PRIVATE = "_slicewise"

# A frozen process can hold a file's lock for ever. A write that lands after this is still conditional.
TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class File:
    content: bytes | None  # None if there is no such file.
    generation: bytes = b""


def seal(content: bytes) -> bytes:
    """Append a checksum, just as Zarr's crc32c codec does."""
    return content + google_crc32c.value(content).to_bytes(4, "little")


class Files:
    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def _store(self) -> Any:
        import tensorstore

        try:
            return tensorstore.KvStore.open({"driver": "file", "path": f"{self.root.as_posix()}/"}).result()
        except ValueError:
            raise StoreError(f"TensorStore does not accept the path {self.root}. Choose another.") from None

    def read(self, key: str) -> File:
        """For reading alone, so with no generation. TensorStore takes longer to import than `status` may take."""
        try:
            return File((self.root / key).read_bytes())
        except FileNotFoundError:
            return File(None)

    def see(self, keys: Iterable[str]) -> dict[str, File]:
        """Read files with their generations, to `swap` them later."""
        keys = list(keys)
        found = _results([self._store.read(key) for key in keys])
        return {
            key: File(one.value if one.state == "value" else None, one.stamp.generation)
            for key, one in zip(keys, found, strict=True)
        }

    def unseal(self, key: str, file: File | None = None) -> bytes:
        content = (file or self.read(key)).content
        if content is None:
            raise Damaged(self.root, key, "is missing")
        if len(content) <= 4 or google_crc32c.value(payload := content[:-4]) != int.from_bytes(
            content[-4:], "little"
        ):
            raise Damaged(self.root, key, "fails its checksum")
        return payload

    def write(self, key: str, content: bytes) -> None:
        """For a file whose name determines its content."""
        _results([self._store.write(key, content)])

    def swap(self, contents: Mapping[str, bytes], seen: Mapping[str, File]) -> bool:
        """Write each file unless it has changed since it was seen. Returns whether all were written."""
        stamps = _results(
            [
                self._store.write(key, content, if_equal=seen[key].generation)
                for key, content in contents.items()
            ]
        )
        return all(stamp.generation for stamp in stamps)

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            (self.root / key).unlink(missing_ok=True)

    def delete_folder(self, folder: str) -> None:
        shutil.rmtree(self.root / folder, ignore_errors=True)

    def room(self) -> float:
        """How many more bytes would fit."""
        return shutil.disk_usage(next(p for p in (self.root, *self.root.parents) if p.exists())).free

    def list(self, folder: str) -> list[str]:
        return [f"{folder}/{file.name}" for file in (self.root / folder).glob("*")]

    def make_folders(self, folders: Iterable[str]) -> None:
        """TensorStore would make them too, but without syncing their parents."""
        for folder in folders:
            _make_folder(self.root / folder)


def _make_folder(folder: Path) -> None:
    if folder.is_dir():
        return
    _make_folder(folder.parent)
    folder.mkdir(exist_ok=True)
    if os.name == "posix":  # Windows cannot open a folder to sync it.
        descriptor = os.open(folder.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _results(futures: list[Any]) -> list[Any]:
    """TensorStore raises ValueError for everything, with its own source lines in brackets."""
    try:
        errors = [future.exception(timeout=TIMEOUT_SECONDS) for future in futures]
    except TimeoutError:
        raise OSError(
            errno.ETIMEDOUT, "a file is not answering, or a frozen process holds its lock"
        ) from None
    for error in filter(None, errors):
        raise OSError(str(error).partition(" [source locations")[0]) from None
    return [future.result() for future in futures]
