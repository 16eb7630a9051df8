"""Compiled code, kept on disk under a digest of all that it was made from.

An entry is written whole and renamed into place, so processes need no lock, and a kill leaves nothing half made.
The cache only saves time: where it cannot be read or written, the code is compiled.
"""

import hashlib
import os
import pickle
import sys
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

import platformdirs
import psutil

T = TypeVar("T")
FOLDER_VARIABLE = "SLICEWISE_CACHE"
MOST_BYTES = 1 << 30
_BLOCK_BYTES = 1 << 16  # A file counts as at least this, which bounds their number too.
_CHECKSUM_BYTES = 32
_PATTERN = "*.slicewise"  # The folder may hold files that are not ours.
_HEEDED = ("NUMBA_", "CUDA", "NVCC", "NVRTC", "NVVM", "LIBNVVM", "NV_", "PTXAS", "CICC", "OPENCC")
_NOT_HEEDED = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "NUMBA_NUM_THREADS")


def cached(key: Sequence[object] | None, make: Callable[[], T]) -> T:
    """What `make` gave for this key before, or gives now. If it raises, or gives what does not pickle, nothing is kept.

    The key's parts are strings, bytes, numbers, and tuples, lists, dicts or dataclasses of those. They must cover all
    that the result depends on, apart from what every key has: Slicewise's own source, Python, the versions of the
    installed packages, and the compilers' environment variables. Where no such key can be had, give None.
    """
    if key is None or not (folder := _private_folder()) or not (software := _software()):
        return make()
    name = hashlib.sha256(ascii((software, _settings(), *key)).encode()).hexdigest()
    entry = folder / _PATTERN.replace("*", name)
    if data := _read(entry):
        return pickle.loads(data)
    made = make()
    if _is_software_unchanged():
        with suppress(OSError, pickle.PicklingError):
            _write(entry, pickle.dumps(made))
    return made


def stamp(file: str | Path) -> tuple[str, int, int]:
    """For a key, of an installed tool or library, which is too large to read each time."""
    status = Path(file).stat()
    return str(Path(file).resolve()), status.st_size, status.st_mtime_ns


def _private_folder() -> Path | None:
    """Entries are run, so a folder that others may write to is not used. Windows goes by the profile's rights."""
    folder = Path(os.environ.get(FOLDER_VARIABLE) or platformdirs.user_cache_dir("slicewise", False))
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    is_private = sys.platform == "win32" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
    return folder if is_private else None


def _checksum(entry: Path, data: bytes) -> bytes:
    return hashlib.sha256(entry.name.encode() + data).digest()


def _read(entry: Path) -> bytes | None:
    """None if it is missing or damaged."""
    try:
        whole = entry.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(entry)
    checksum, data = whole[:_CHECKSUM_BYTES], whole[_CHECKSUM_BYTES:]
    return data if checksum == _checksum(entry, data) else None


def _write(entry: Path, data: bytes) -> None:
    if len(data) > MOST_BYTES // 4:
        return
    _make_room(entry.parent, len(data))
    draft = entry.with_stem(uuid.uuid4().hex)
    try:
        draft.touch(0o600)
        draft.write_bytes(_checksum(entry, data) + data)
        draft.replace(entry)
    finally:
        draft.unlink(missing_ok=True)


def _make_room(folder: Path, needed: int) -> None:
    """Those that were used longest ago go first, and with them the drafts of killed processes."""
    files = []
    for file in folder.glob(_PATTERN):
        with suppress(OSError):
            status = file.stat()
            files.append((status.st_mtime_ns, max(status.st_size, _BLOCK_BYTES), file))
    total = max(needed + _CHECKSUM_BYTES, _BLOCK_BYTES)
    for _, size, file in sorted(files, reverse=True):
        total += size
        if total > MOST_BYTES:
            with suppress(OSError):
                file.unlink()


def _settings() -> list[tuple[str, str]]:
    heeded = (name for name in os.environ if name.startswith(_HEEDED) and name not in _NOT_HEEDED)
    return [(name, os.environ[name]) for name in sorted(heeded)]


@cache
def _own_files() -> list[Path]:
    files = Path(__file__).parent.rglob("*.*")
    return sorted(file for file in files if file.suffix in {".py", ".c", ".cu", ".h", ".txt"})


@cache
def _packages() -> list[Path]:
    """The folders in which installers record them, whose names have the versions. Debian has `.egg-info`."""
    of_pip = [one for folder in dict.fromkeys(sys.path) for one in sorted(Path(folder).glob("*.*-info"))]
    return of_pip + sorted(Path(sys.prefix).glob("conda-meta/*.json"))


@cache
def _software() -> str | None:
    """A digest, or None if what this process has imported may differ from the files."""
    digest = hashlib.sha256(ascii((sys.version, sys.platform, [one.name for one in _packages()])).encode())
    with suppress(OSError):
        for file in _own_files():
            digest.update(file.name.encode() + hashlib.sha256(file.read_bytes()).digest())
        return digest.hexdigest() if _is_software_unchanged() else None
    return None


def _is_software_unchanged() -> bool:
    """Since this process began. Packages may be upgraded under a campaign that runs for weeks."""
    began = psutil.Process().create_time()
    try:
        statuses = [file.stat() for file in (*_own_files(), *_packages())]
    except OSError:
        return False
    now = time.time()
    return not any(began <= max(one.st_mtime, one.st_ctime) <= now for one in statuses)
