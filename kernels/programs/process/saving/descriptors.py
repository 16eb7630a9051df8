"""Saves the program's open files, and opens them again."""

import hashlib
import os
import stat
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from ....errors import WorkloadError
from ..files.epoch import accessible
from ..loader import Loader, identity
from .image import ImageWriter
from .memory import save_file

_DUPFD, _GETFD, _SETFD, _GETFL, _SETFL = range(5)
_SAMPLE = 1 << 16


class OpenFile(NamedTuple):
    number: int
    kind: str  # "stream", "copy", "named", "unnamed" or "memory"
    source: int | str = 0  # The stream's number, the descriptor that it is a copy of, or the path.
    flags: int = 0
    position: int = 0
    closes_on_exec: int = 0
    size: int = 0
    sample: str = ""


def _sample(path: Path) -> str:
    """A digest of the file's size and two ends, which costs the same however long it grows."""
    size, ends = path.stat().st_size, b""
    with suppress(PermissionError), path.open("rb") as file:
        ends = file.read(_SAMPLE) + os.pread(file.fileno(), _SAMPLE, max(size - _SAMPLE, 0))
    return f"{size}:{hashlib.sha256(ends).hexdigest()}"


def save_descriptors(loader: Loader, writer: ImageWriter) -> list[OpenFile]:
    saved: list[OpenFile] = []
    opened: dict[tuple[int, int], list[OpenFile]] = {}
    for number in sorted(int(link.name) for link in (loader.proc / "fd").iterdir()):
        link = loader.proc / "fd" / str(number)
        file, path = link.stat(), str(link.readlink())
        calls = [("fcntl", number, _GETFL), ("lseek", number, 0, os.SEEK_CUR), ("fcntl", number, _GETFD)]
        flags, position, closes_on_exec = loader.calls(calls, may_fail=True)
        entry = OpenFile(number, "named", path, flags, position, closes_on_exec, file.st_size)
        others = opened.setdefault(identity(file), [])
        if (stream := loader.stream_of(file)) is not None:
            entry = entry._replace(kind="stream", source=stream)
        elif first := next((other for other in others if _is_copy(loader, entry, other)), None):
            entry = entry._replace(kind="copy", source=first.number)
        elif path.startswith(f"/proc/{loader.pid}/"):
            entry = entry._replace(source=path.replace(str(loader.pid), "self", 1))
        elif stat.S_ISREG(file.st_mode) and path.endswith(" (deleted)"):
            entry = entry._replace(kind="memory" if path.startswith("/memfd:") else "unnamed")
            entry = entry._replace(source=others[0].number if others else number)
            if not others:
                with accessible(link), link.open("rb") as content:
                    save_file(content.fileno(), 0, file.st_size, number, writer)
        elif stat.S_ISREG(file.st_mode) and not path.startswith(("/proc/", "/sys/")):
            entry = entry._replace(sample=_sample(link))
        others.append(entry)
        saved.append(entry)
    return saved


def _is_copy(loader: Loader, one: OpenFile, other: OpenFile) -> bool:
    """Copies share their flags. Docker forbids kcmp, which would tell directly."""
    calls = [
        ("fcntl", other.number, _SETFL, other.flags ^ os.O_NONBLOCK),
        ("fcntl", one.number, _GETFL),
        ("fcntl", other.number, _SETFL, other.flags),
    ]
    return loader.calls(calls, may_fail=True)[1] != one.flags


def check_unchanged(files: list[OpenFile]) -> None:
    for file in files:
        path = Path(str(file.source))
        if file.sample and not (path.is_file() and _sample(path) == file.sample):
            raise WorkloadError(
                f"The program had {file.source} open at its checkpoint, with {file.size:,} bytes. It has since been "
                "changed or removed. Put it back as it was, or start anew."
            )


def open_again(loader: Loader, files: list[OpenFile], scratch: Path) -> dict[int, Path]:
    """Returns a path for each unnamed file, whose contents the caller writes before `finish_unnamed`."""
    inherited = [int(link.name) for link in (loader.proc / "fd").iterdir()]
    beyond = max(*inherited, *(file.number for file in files)) + 1
    streams = loader.calls([("fcntl", one, _DUPFD, beyond) for one in loader.stream_descriptors])
    loader.calls([("close", one) for one in inherited])
    unnamed: dict[int, Path] = {}
    for file in files:
        if file.kind == "stream":
            loader.call("dup2", streams[int(file.source)], file.number)
        elif file.kind == "copy":
            loader.call("dup2", int(file.source), file.number)
        else:
            _open(loader, file, unnamed, scratch)
        loader.call("fcntl", file.number, _SETFD, file.closes_on_exec)
    loader.calls([("close", one) for one in streams])
    return unnamed


def _open(loader: Loader, file: OpenFile, unnamed: dict[int, Path], scratch: Path) -> None:
    if file.kind == "memory" and file.source == file.number:
        opened = loader.call("memfd_create", b"slicewise", 0)
        unnamed[file.number] = loader.proc / "fd" / str(file.number)
    else:
        if file.kind == "unnamed" and file.source == file.number:
            unnamed[file.number] = scratch / f"unnamed-{file.number}"
            unnamed[file.number].write_bytes(b"")
        path = Path(str(file.source)) if file.kind == "named" else unnamed[int(file.source)]
        flags = file.flags & ~(os.O_CREAT | os.O_EXCL | os.O_TRUNC | os.O_TMPFILE | os.O_NOFOLLOW)
        with accessible(path) if file.sample and flags & os.O_ACCMODE else nullcontext():
            opened = loader.calls([("open", os.fsencode(path), flags)], may_fail=True)[0]
        if opened < 0:
            raise WorkloadError(f"The program needs {path}, which cannot be opened: {os.strerror(-opened)}.")
    if opened != file.number:
        loader.calls([("dup2", opened, file.number), ("close", opened)])
    if file.position > 0:
        loader.call("lseek", file.number, file.position, os.SEEK_SET)


def finish_unnamed(files: list[OpenFile], unnamed: dict[int, Path]) -> None:
    for file in files:
        if path := unnamed.get(file.number):
            os.truncate(path, file.size)
            if file.kind == "unnamed":
                path.unlink()
