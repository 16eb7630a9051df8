"""Notes how each file was before the program changes it, so that files can go back to any checkpoint that is kept."""

import os
import shutil
import stat
import struct
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from ....errors import WorkloadError
from ..loader import identity
from ..native.layout import ENDLESS, PAGE, STAMP_LAG
from ..system_calls import CannotResume
from .epoch import Before, Epoch, accessible, is_folder, status_of, sync, with_parents

BLOCK = 1 << 20
# When the program last changed a file, and whether it was then closed in good order.
_STAMP = struct.Struct("q?")
_CLOCK_ERROR = 20 * 10**6


@dataclass
class _Original:
    """A file as it was at the last checkpoint."""

    path: Path
    size: int
    saved_blocks: set[int] = field(default_factory=set)


class Journal:
    """A folder with an epoch for each checkpoint, named by its number and time, and epoch 0 for the start."""

    def __init__(self, folder: Path, store: Path | None = None) -> None:
        """The program may change nothing in `store`, the folder that holds this one and its images."""
        self.folder, self._store = Path(folder).resolve(), Path(store or folder).resolve()
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        self.stamp = self.folder / "last-change"
        self._open_stamp: int | None = None
        self._unsynced: dict[int, set[Path]] = {}  # What each epoch has changed.

    def _epochs(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]*-*"))

    def _enter(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._epoch = Epoch(folder)
        self._number = int(folder.name.partition("-")[0])
        self._changed = self._unsynced[self._number] = set()
        self._names: set[Path] = set()
        self._originals: dict[tuple[int, int], _Original] = {}

    def _new_epoch(self, number: int) -> Path:
        return self.folder / f"{number:012}-{time.time_ns()}"

    def begin_epoch(self) -> tuple[str, Callable[[], None]]:
        """At a checkpoint. Returns its name, and a function for any thread, which syncs all changes before it."""
        self._enter(self._new_epoch(self._number + 1))
        number = self._number
        return self._epoch.folder.name, lambda: self.make_durable(number)

    def make_durable(self, before: int = ENDLESS) -> None:
        for number, changed in self._unsynced.copy().items():
            if number < before:
                sync(with_parents(changed.copy()))
                if number < self._number:
                    self._unsynced.pop(number, None)
        sync([self.folder, self.folder.parent])

    def close(self) -> None:
        """Once the program is dead."""
        if self._open_stamp:
            os.pwrite(self._open_stamp, b"\1", _STAMP.size - 1)
            os.close(self._open_stamp)
            self._open_stamp = None

    def forget_before(self, name: str) -> None:
        for folder in self._epochs():
            if folder.name < name and folder != self._epoch.folder:
                # Half an epoch must not pass for a whole one.
                folder.rename(self.folder / f"forgotten-{folder.name}")
        for folder in self.folder.glob("forgotten-*"):
            shutil.rmtree(folder)

    # Going back.

    def roll_back(self, name: str | None, check: Callable[[set[str]], None]) -> None:
        """Goes back to a checkpoint, or to before the start. `check` may refuse first, given the paths concerned."""
        epochs = self._epochs() or [self._new_epoch(0)]
        first = [one for one in epochs if one.name.startswith(name or f"{0:012}-")]
        if not first:
            raise WorkloadError(
                f"The program's files cannot be put back as they were at {'that checkpoint' if name else 'its start'}"
                f", since {self.folder} does not go back to it. Put them back yourself, and start in a new store."
            )
        undone = [Epoch(folder) for folder in epochs if folder >= first[0] and folder.exists()]
        records = [record for epoch in undone for record, _ in epoch.records()]
        self._check_for_edits(records, began=int(first[0].name.partition("-")[2]) - _CLOCK_ERROR)
        check({record.path for record in records})
        self.stamp.unlink(missing_ok=True)  # Undoing changes files too, and may be killed.
        sync([self.folder])
        for epoch in reversed(undone):
            epoch.undo()
            if epoch.folder != first[0]:
                epoch.folder.rmdir()
                sync([self.folder])
        self._enter(first[0])
        self.stamp.write_bytes(_STAMP.pack(time.time_ns(), False).ljust(PAGE, b"\0"))
        self._open_stamp = os.open(self.stamp, os.O_WRONLY)

    def _last_change(self) -> float:
        """By the clock of the file system, which may be another machine's."""
        stamp = self.stamp.read_bytes() if self.stamp.exists() else b""
        if len(stamp) < _STAMP.size:
            return ENDLESS
        last_change, was_closed = _STAMP.unpack_from(stamp)
        boot = psutil.boot_time() * 1e9
        if not was_closed and boot > last_change:  # The power may have been cut.
            last_change = min(last_change + STAMP_LAG, boot)
        self.stamp.touch()
        return last_change + max(self.stamp.stat().st_mtime_ns - time.time_ns(), 0) + _CLOCK_ERROR

    def _check_for_edits(self, records: list[Before], began: int) -> None:
        last_change, old_times = self._last_change(), {record.mtime for record in records}

        def is_edited(file: os.stat_result) -> bool:
            """An older file may have been moved there. A copy of all the files, with their times, is no edit."""
            could_be_programs = began <= file.st_mtime_ns <= last_change or file.st_mtime_ns in old_times
            return file.st_ctime_ns > last_change and not could_be_programs

        renamed = {record.path for record in records if record.kind in ("absent", "folder", "kept")}
        least_sizes: dict[str, int] = {}
        for record in records:
            if record.kind in ("file", "block") and record.path not in renamed:
                size = record.size if record.kind == "file" else record.offset
                least_sizes[record.path] = min(size, least_sizes.get(record.path, size))
        for name in sorted(renamed | least_sizes.keys()):
            path = Path(name)
            if path.is_relative_to(self.folder):
                continue
            file = status_of(path)
            if is_folder(path):
                continue
            if name in least_sizes and (not file or file.st_size < least_sizes[name]):
                raise WorkloadError(
                    f"{path} has been removed or cut short, and the program was still writing it. It needs the first "
                    f"{least_sizes[name]:,} bytes. Put it back, or start anew."
                )
            # An empty file holds nothing to lose. Emptying a large one is slow, and may have outlasted the program.
            if file and file.st_size and is_edited(file):
                raise WorkloadError(
                    f"{path} was changed after the program stopped, and going back to the checkpoint would undo "
                    f"that. Copy it elsewhere if you want it, then delete {self.stamp} and run again."
                )
        for path in {Path(record.path) for record in records if record.kind in ("absent", "kept")}:
            for entry in path.iterdir() if is_folder(path) else []:
                if str(entry) not in renamed:
                    raise WorkloadError(
                        f"Going back to the checkpoint removes the folder {path}, but the program did not make "
                        f"{entry}. Move that elsewhere, and run again."
                    )

    # Noting. Paths are absolute, and lead through no symbolic link.

    def _refuse_in_store(self, path: Path) -> None:
        if path.is_relative_to(self._store):
            raise CannotResume(f"changes {path}, in its own store, which must be kept apart from its files")

    def has_changed(self, path: Path) -> bool:
        return path in self._changed

    def before_naming(self, path: Path) -> None:
        """Before something is made at `path`, or removed from it."""
        if path in self._names:
            return
        self._refuse_in_store(path)
        if not (file := status_of(path)):
            self._epoch.append([(Before("absent", str(path)), b"")])
        elif stat.S_ISDIR(file.st_mode):
            self._epoch.append([(Before("folder", str(path), stat.S_IMODE(file.st_mode)), b"")])
        else:
            self._keep(path, file)
        self._names.add(path)
        self._changed.add(path)

    def _keep(self, path: Path, file: os.stat_result) -> None:
        """A link costs nothing, but the file may yet be written, under another name or through a descriptor."""
        original = self._original(path, file) if stat.S_ISREG(file.st_mode) else None
        kept, is_copy = self._epoch.folder / f"{file.st_dev}.{file.st_ino}", False
        try:
            with suppress(FileExistsError):
                os.link(path, kept, follow_symlinks=False)
        except OSError:
            kept, is_copy = kept.with_name(uuid.uuid4().hex), True
            shutil.copy2(path, kept, follow_symlinks=False)
        sync([kept, kept.parent])
        self._epoch.append([(Before("kept", str(path), copy=kept.name), b"")])
        if original and is_copy and file.st_nlink == 1:
            original.size = 0  # Nothing more of it is needed, and its inode may be used again.

    def _original(self, path: Path, file: os.stat_result) -> _Original:
        # No link keeps a folder's inode from being used again.
        if identity(file) not in self._originals or stat.S_ISDIR(file.st_mode):
            is_new = path in self._names
            size = file.st_size if stat.S_ISREG(file.st_mode) and not is_new else 0
            if not is_new:
                record = Before("file", str(path), stat.S_IMODE(file.st_mode), size, file.st_mtime_ns)
                self._epoch.append([(record, b"")])
            self._originals[identity(file)] = _Original(path, size)
        self._changed.add(path)
        return self._originals[identity(file)]

    def before_writing(self, path: Path, content: Path, start: int = 0, end: int = 0) -> tuple[int, int]:
        """Before bytes of a file change, or with no range its other properties. It is read through `content`.

        Returns a range around those bytes in which it may change with no further note.
        """
        file = content.stat()
        if str(path).endswith(" (deleted)"):
            # An image holds it, but an epoch may keep it for a name that it had.
            kept = sorted(self.folder.glob(f"*/{file.st_dev}.{file.st_ino}"))
            if not kept:
                return 0, ENDLESS
            path = kept[-1]
        else:
            self._refuse_in_store(path)
        original = self._original(path, file)
        end = min(end, original.size)
        if start >= end:
            return original.size, ENDLESS
        saved = original.saved_blocks
        first, last = start // BLOCK, (end - 1) // BLOCK
        if needed := [number for number in range(first, last + 1) if number not in saved]:
            self._epoch.append(_blocks(original, content, needed))
            saved.update(needed)
        while first - 1 in saved:
            first -= 1
        while last + 1 in saved:
            last += 1
        return first * BLOCK, ENDLESS if (last + 1) * BLOCK >= original.size else (last + 1) * BLOCK


def _blocks(original: _Original, content: Path, numbers: list[int]) -> Iterator[tuple[Before, bytes]]:
    with accessible(content), content.open("rb") as file:
        for offset in (number * BLOCK for number in numbers):
            data = os.pread(file.fileno(), min(BLOCK, original.size - offset), offset)
            yield Before("block", str(original.path), offset=offset), data
