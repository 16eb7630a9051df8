"""The state that a fork began with. It cannot be computed again, so it is kept for good, and each file has a twin."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from .arrays import state
from .errors import Damaged
from .files import twins
from .files.base import Files, seal
from .schema.entries import ORIGIN, SavedState
from .schema.head import Head

THREADS = 8


def saves_of(head: Head) -> list[SavedState]:
    return [saved for saved in head.lane_progress.saves if saved.is_origin]


def twin_keys(head: Head) -> list[str]:
    return [twins.twin_of(key) for saved in saves_of(head) for key in state.sealed_keys(head.manifest, saved)]


def begun_from(source: Files, saves: Sequence[SavedState], target: Files, head: Head) -> Head:
    """Copy these saves through their checksums, and return the new `head` with the copies as its state."""
    manifest = head.manifest
    copies = [replace(saved, key=f"{_folder(head)}/{n}") for n, saved in enumerate(saves)]
    old, new = ([key for one in some for key in state.sealed_keys(manifest, one)] for some in (saves, copies))
    target.make_root(like=source)  # The fork's own checkpoints and results begin as that state, too.
    target.make_folders({key.rpartition("/")[0] for key in new})

    def copy(old_key: str, new_key: str) -> None:
        content = seal(_sound(source, old_key))
        for key in twins.both(new_key):
            target.write_copy(key, content, _originals(source, old_key))

    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(copy, old, new))
    return replace(head, carried=replace(head.lane_progress, saves=tuple(copies)))


def discard(files: Files, head: Head) -> None:
    """The copies for a head that never became the store's."""
    files.delete_folder(_folder(head))


def discard_others(files: Files, head: Head) -> None:
    """Those of attempts that died before they wrote a head."""
    for folder in set(files.list(ORIGIN)) - {_folder(head)}:
        files.delete_folder(folder)


def holds(key: str) -> bool:
    return key.startswith(f"{ORIGIN}/")


def mend(files: Files, key: str) -> None:
    """Write a file again from its twin. Raises `Damaged` if both are lost."""
    files.write_copy(key, seal(_sound(files, key)), _originals(files, key))


def _originals(files: Files, key: str) -> list[Path]:
    """The file and its twin, as far as they are on a disk."""
    paths = [files.root / one for one in twins.both(key)] if isinstance(files.root, Path) else []
    return [path for path in paths if path.exists()]


def _sound(files: Files, key: str) -> bytes:
    if not holds(key):
        return files.unseal(key)
    try:
        return twins.read(files, key)
    except Damaged as damage:
        remedy = "So is its twin, and the state that a fork began with cannot be computed. Fork again."
        raise Damaged(files.root, key, damage.problem, remedy) from None


def _folder(head: Head) -> str:
    return f"{ORIGIN}/{head.id}"
