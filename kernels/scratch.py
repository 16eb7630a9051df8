"""Temporary folders that a later process removes, if their own was killed before it could."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

FILES, LOCK = "files", ".lock"
LOCKED = ".locked"  # Written once the lock is held, so that a folder which is being made is left alone.


@contextmanager
def scratch_folder(prefix: str = "slicewise-build-", parent: Path | None = None) -> Iterator[Path]:
    """An empty folder. Abandoned ones with the same prefix and parent are removed first."""
    from filelock import FileLock  # Each child imports this module, and needs no lock.

    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    for other in folder.parent.glob(f"{prefix}*"):
        with suppress(OSError):  # It is in use.
            # Another user could turn theirs into a link to files of ours.
            is_ours = other.lstat().st_uid == folder.stat().st_uid and not other.is_symlink()
            if is_ours and (other / LOCKED).exists():
                with FileLock(other / LOCK, timeout=0):
                    pass
                remove_scratch(other / FILES)
    try:
        with FileLock(folder / LOCK, thread_local=False):
            (folder / LOCKED).touch()
            (folder / FILES).mkdir()
            yield folder / FILES
    finally:
        remove_scratch(folder / FILES)


def tool_environment(folder: Path) -> dict[str, str]:
    """With this, a compiler keeps its own temporary files in that folder."""
    return os.environ | dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(folder))


def remove_scratch(files: Path) -> None:
    """Windows keeps a file that is still open. Then the mark stays too, for a later try."""
    shutil.rmtree(files, ignore_errors=True)
    if not files.exists():
        shutil.rmtree(files.parent, ignore_errors=True)
