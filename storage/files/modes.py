"""Who may use a copy of some files: nobody who could not read each of them. This is for POSIX systems."""

import os
import stat
import sys
from collections.abc import Sequence
from pathlib import Path

OWNER, GROUP, OTHERS = stat.S_IRWXU, stat.S_IRWXG, stat.S_IRWXO
READ, SEARCH = 0o444, 0o111


def widest_mode(originals: Sequence[Path], folder: Path) -> int:
    """For a copy in `folder`. With no original to go by, it is for its owner alone."""
    group, mode = _group_of_new_files(folder), 0o777 if originals else OWNER
    try:
        for original in (resolved := [one.resolve() for one in originals]):
            mode &= (original.stat().st_mode | stat.S_IRUSR) & _allowed(original, READ, group)
        # The folders that hold both protect both.
        for parent in {parent for one in resolved for parent in one.parents} - {folder, *folder.parents}:
            mode &= _allowed(parent, SEARCH, group)
    except OSError:  # It is gone, or never was a file, like a notebook's cell.
        return mode & OWNER
    return mode


def _allowed(path: Path, needed: int, group: int | None) -> int:
    """The classes of the copy's users, as bits of a mode, in which everyone has the `needed` access to `path`."""
    status = path.stat()
    by_group, by_others = (status.st_mode & needed & users for users in (GROUP, OTHERS))
    if _has_access_list(path):
        return OWNER
    if status.st_gid != group:  # Then either class may hold members of the original's group, and strangers.
        return OWNER | GROUP | OTHERS if by_group and by_others else OWNER
    return OWNER | (GROUP if by_group else 0) | (OTHERS if by_others else 0)


def _group_of_new_files(folder: Path) -> int | None:
    """None if that is not certain, or if an access list would let in others with it."""
    assert sys.platform != "win32"
    status = folder.stat()
    is_certain = status.st_mode & stat.S_ISGID or status.st_gid == os.getegid()
    return status.st_gid if is_certain and not _has_access_list(folder, "default") else None


def _has_access_list(path: Path, kind: str = "access") -> bool:
    """The mode then does not say who has access."""
    try:
        return f"system.posix_acl_{kind}" in os.listxattr(path)
    except (AttributeError, OSError):  # This system, or this disk, has none.
        return False
