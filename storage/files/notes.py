"""What this machine knows of a store that may be full, unreachable or gone. It is kept in the user's state folder."""

import os
import socket
import uuid
from contextlib import suppress
from pathlib import Path

import platformdirs

from .base import Address

# A file that holds room for notes, since the state folder is often on the very disk that fills.
RESERVE, RESERVE_BYTES, NOTE_BYTES = "reserve", 2**20, 2**14


def state_folder() -> Path:
    return platformdirs.user_state_path("slicewise", False)


def reserve_room() -> None:
    with suppress(OSError):
        state_folder().mkdir(0o700, parents=True, exist_ok=True)
        (state_folder() / "stalls").mkdir(0o700, exist_ok=True)
        with (state_folder() / RESERVE).open("ab") as reserve:
            reserve.write(os.urandom(max(0, RESERVE_BYTES - reserve.tell())))  # Zeros may be compressed.


class StallNote:
    """Why one store has stalled. The empty file `announced` exists once Prefect has been told."""

    def __init__(self, store: Address) -> None:
        name = uuid.uuid5(uuid.NAMESPACE_URL, ascii((socket.gethostname(), str(store)))).hex
        self._file = state_folder() / "stalls" / name
        self.announced = self._file.with_suffix(".announced")

    def read(self) -> bytes:
        with suppress(OSError):
            return self._file.read_bytes()
        return b""

    def write(self, content: bytes) -> None:
        try:
            self._replace(content)
        except OSError:
            reserve = state_folder() / RESERVE
            os.truncate(reserve, max(0, reserve.stat().st_size - NOTE_BYTES))
            self._replace(content)

    def remove(self) -> None:
        with suppress(OSError):
            self._file.unlink()

    def _replace(self, content: bytes) -> None:
        self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
        draft = self._file.with_suffix(f".{uuid.uuid4().hex}")
        try:
            draft.write_bytes(content)
            draft.replace(self._file)
        finally:
            draft.unlink(missing_ok=True)
