"""A store in a folder on a disk."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..errors import StoreError
from .base import PRIVATE, File, Files


class Disk(Files):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.root = self._folder = Path(path).expanduser().resolve()

    def read(self, key: str) -> File:
        """Without TensorStore, which takes longer to import than `status` may take."""
        try:
            return File((self._folder / key).read_bytes())
        except FileNotFoundError:
            return File(None)

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            (self._folder / key).unlink(missing_ok=True)

    def delete_folder(self, folder: str) -> None:
        shutil.rmtree(self._folder / folder, ignore_errors=True)

    def room(self) -> float:
        return shutil.disk_usage(self._nearest()).free

    def list(self, folder: str) -> list[str]:
        return [f"{folder}/{file.name}".lstrip("/") for file in (self._folder / folder).glob("*")]

    def make_folders(self, folders: Iterable[str]) -> None:
        """TensorStore would make them too, but without syncing their parents."""
        for folder in folders:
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

    def _open(self) -> Any:
        import tensorstore

        try:
            return tensorstore.KvStore.open(
                {"driver": "file", "path": f"{self._folder.as_posix()}/"}
            ).result()
        except ValueError:
            raise StoreError(f"TensorStore does not accept the path {self.root}. Choose another.") from None

    def _nearest(self) -> Path:
        return next(
            path for path in (self._folder / PRIVATE, self._folder, *self._folder.parents) if path.exists()
        )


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
