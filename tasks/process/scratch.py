"""Temporary folders that a later process removes, if their own was killed before it could."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

FILES, LOCK = "files", ".lock"
LOCKED = ".locked"  # Written once the lock is held, so that a folder which is being made is left alone.


@contextmanager
def scratch_folder(prefix: str, parent: Path | None = None) -> Iterator[Path]:
    """An empty folder. Abandoned ones with the same prefix and parent are removed first."""
    from filelock import FileLock  # Each child imports this module, and needs no lock.

    for other in (parent or Path(tempfile.gettempdir())).glob(f"{prefix}*"):
        with suppress(OSError):  # It is in use, or another user's.
            if not other.is_symlink() and (other / LOCKED).exists():
                with FileLock(other / LOCK, timeout=0):
                    pass
                remove_scratch(other / FILES)
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    try:
        with FileLock(folder / LOCK, thread_local=False):
            (folder / LOCKED).touch()
            (folder / FILES).mkdir()
            yield folder / FILES
    finally:
        remove_scratch(folder / FILES)


def remove_scratch(files: Path) -> None:
    """Windows keeps a file that is still open. Then the mark stays too, for a later try."""
    shutil.rmtree(files, ignore_errors=True)
    if not files.exists():
        shutil.rmtree(files.parent, ignore_errors=True)
