"""The store's files, through TensorStore: each write is atomic, durable and conditional."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import google_crc32c

from ..errors import Damaged

PRIVATE = "_slicewise"

# A frozen process can hold a file's lock for ever. A write that lands after this is still conditional.
TIMEOUT_SECONDS = 120

Address = Path | str  # An absolute path, or an s3:// URL.
Operation = Callable[[], Any]  # It starts a read or a write, and gives its future.


@dataclass(frozen=True)
class File:
    content: bytes | None  # None if there is no such file.
    generation: bytes = b""


def seal(content: bytes) -> bytes:
    """Append a checksum, just as Zarr's crc32c codec does."""
    # Unlike +, join releases the GIL while it copies.
    return b"".join((content, google_crc32c.value(content).to_bytes(4, "little")))


class Files(ABC):
    """What a disk and a bucket have in common. Any thread may call any method."""

    root: Address
    generations_repeat = False  # Whether a file regains an earlier generation along with that content.

    def see(self, keys: Iterable[str]) -> dict[str, File]:
        """Read files with their generations, to `swap` them later."""
        keys = list(keys)
        found = self._perform([partial(self._store.read, key) for key in keys])
        return {key: file_of(one) for key, one in zip(keys, found, strict=True)}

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
        self._write_all([partial(self._store.write, key, content)])

    def write_copy(self, key: str, content: bytes, originals: Sequence[Path]) -> None:
        """Nobody may read it who could not read all of `originals`. With none, it is for its owner alone.

        That is where files have modes. Elsewhere the folder or the bucket decides.
        """
        self.write(key, content)

    def make_root(self, like: "Files | None" = None) -> None:  # noqa: B027 (A bucket has no folders.)
        """Nothing else makes the store's own folder. Nobody may enter it who could not enter `like`."""

    def array_writer(self, folder: str, node: Any) -> Callable[[tuple[slice, ...], Any], object]:
        """`write(part, values)`, for whole chunks of the Zarr array `node`. It copies and checksums without the GIL."""
        import tensorstore

        spec = {"driver": "zarr3", "metadata": node, "store_data_equal_to_fill_value": True}
        opening = tensorstore.open(spec, kvstore=self._store / f"{folder}/", open=True, assume_metadata=True)
        (array,) = self._results([opening])
        return lambda part, values: self._write_all([lambda: array[part].write(values).commit])

    def swap(self, contents: Mapping[str, bytes], seen: Mapping[str, File]) -> bool:
        """Write each file unless it has changed since it was seen. Returns whether all were written."""
        stamps = self._write_all(
            [
                partial(self._store.write, key, content, if_equal=seen[key].generation)
                for key, content in contents.items()
            ]
        )
        return all(stamp.generation for stamp in stamps)

    @abstractmethod
    def read(self, key: str) -> File:
        """For reading alone: its generation means nothing."""

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None: ...

    @abstractmethod
    def delete_folder(self, folder: str) -> None: ...

    @abstractmethod
    def room(self) -> float:
        """How many more bytes would fit."""

    @abstractmethod
    def make_folders(self, folders: Iterable[str]) -> None: ...

    @abstractmethod
    def check_usable(self) -> None:
        """Raise `StoreError` if no store could be read here."""

    @abstractmethod
    def check_writable(self) -> None:
        """Raise `StoreError` if none could be written safely."""

    @abstractmethod
    def _open(self) -> Any: ...

    @cached_property
    def _store(self) -> Any:
        return self._open()

    def _explain(self, message: str) -> OSError:
        return OSError(message)

    def _perform(self, operations: Sequence[Operation]) -> list[Any]:
        return self._results([start() for start in operations])

    def _write_all(self, writes: Sequence[Operation]) -> list[Any]:
        return self._perform(writes)

    def _results(self, futures: list[Any]) -> list[Any]:
        """TensorStore raises ValueError for everything, with its own source lines in brackets."""
        try:
            errors = [future.exception(timeout=TIMEOUT_SECONDS) for future in futures]
        except TimeoutError:
            raise TimeoutError("a file is not answering, or a frozen process holds its lock") from None
        for error in filter(None, errors):
            raise self._explain(str(error).partition(" [source locations")[0]) from None
        return [future.result() for future in futures]

    @abstractmethod
    def list(self, folder: str) -> list[str]:
        """The keys of a folder's files and subfolders. The root is the folder with no name."""


def file_of(result: Any) -> File:
    return File(result.value if result.state == "value" else None, result.stamp.generation)
