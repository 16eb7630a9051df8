"""What this machine knows of a store that may be full, unreachable or gone. It is kept in the user's state folder."""

import os
import socket
import tempfile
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


def write_privately(file: Path, text: str) -> None:
    """Whole or not at all, as a new file that only its owner has ever been able to open."""
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(prefix=f".{file.name}-", dir=file.parent)
    try:
        with os.fdopen(descriptor, "w") as opened:
            opened.write(text)
            opened.flush()
            os.fsync(descriptor)
        Path(draft).replace(file)
    finally:
        Path(draft).unlink(missing_ok=True)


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

    def write(self, text: str) -> None:
        try:
            write_privately(self._file, text)
        except OSError:
            reserve = state_folder() / RESERVE
            os.truncate(reserve, max(0, reserve.stat().st_size - NOTE_BYTES))
            write_privately(self._file, text)

    def remove(self) -> None:
        with suppress(OSError):
            self._file.unlink()
