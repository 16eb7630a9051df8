"""Exports a campaign to one file, whole or not at all."""

import logging
import math
import os
import shutil
from pathlib import Path

from ..commands import command
from ..errors import Damaged, StoreError
from ..outcome import as_read, caveats
from ..schema.head import Head, Outcome
from ..store import Store
from .contents import arrays_of
from .replacing import replacing

ATTEMPTS = 3
METADATA_BYTES = 2**18

log = logging.getLogger("slicewise")


def export(
    store: str | os.PathLike[str], file: str | os.PathLike[str], *, overwrite: bool = False
) -> Outcome:
    """Write a campaign's results, parameters and provenance, as of its last checkpoint, and return its outcome.

    The file's name ends in .npz, .h5, .hdf5, .nc or .parquet. What that format cannot hold is logged as a warning.
    A file that Slicewise did not write, or that has been changed since, is replaced only with `overwrite`.
    """
    from .writers import WRITERS

    opened, target = Store(store).require(), Path(file).expanduser()
    if not (write := WRITERS.get(target.suffix.lower())):
        raise StoreError(
            f"The name {file} does not tell a format. End it in one of {', '.join(WRITERS)}. "
            "For records as CSV, use: slicewise results STORE --csv"
        )
    with replacing(target, overwrite) as partial:
        for _ in range(ATTEMPTS):
            head = _with_results(opened)
            try:
                _check_room(opened, head, target, partial.parent)
                notes = write(partial, opened.files, head)
                break
            except Damaged:
                if opened.read().checkpoints == head.checkpoints:
                    raise
            except (OSError, RuntimeError) as error:  # The second is netCDF's for any failure.
                raise OSError(f"{opened.name} could not be exported to {file}: {error}") from None
        else:
            raise StoreError(
                f"{opened.path} moves on faster than its state can be read. Pause it, and export again."
            )
    if head.manifest.has_main:
        notes.append(f"A program's output is not exported. Use: {command('results', opened.path, '--text')}")
    for note in (*notes, *(f"{opened.name} {caveat}" for caveat in caveats(head))):
        log.warning(note)
    return head.outcome


def _check_room(store: Store, head: Head, target: Path, folder: Path) -> None:
    """HDF5's library can crash on a full disk. Parquet is compressed, so its size is not known."""
    needed = METADATA_BYTES + sum(
        math.prod(one.shape) * one.dtype.itemsize for one in arrays_of(store.files, head)
    )
    if target.suffix.lower() != ".parquet" and needed > (free := shutil.disk_usage(folder).free):
        raise StoreError(
            f"{target} needs {needed / 2**20:,.1f} MiB, and its disk has {free / 2**20:,.1f} MiB free."
        )


def _with_results(store: Store) -> Head:
    head = as_read(store.files, store.read())
    if not head.checkpoints and head.outcome == "unfinished":
        raise StoreError(f"{store.path} has no checkpoint yet, so there is nothing to export.")
    return head
