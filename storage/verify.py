"""Checks every file of a store, and rewrites damaged records from items computed again."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from . import images, origin
from .arrays import frame_checksums, frames, maps, pending_records, state, table
from .arrays.table import CHUNK_ROWS, Block, Mark
from .commit import midsteps
from .commit.sweep import discard
from .errors import Damaged, damage_among
from .files import twins
from .files.base import PRIVATE
from .schema import claims
from .schema.entries import SavedState
from .schema.head import Head
from .schema.lane_groups import all_saves, without_damaged
from .schema.spans import Span
from .store import HEAD, HEAD_COPY, KEPT_CODE, Store
from .text import runs

SPARE = f"{PRIVATE}/spare"  # Recomputed chunks wait here until their whole column is known to be right.


def find_damage(store: Store) -> list[Damaged]:
    head, files = store.read(), store.files
    found = damage_among([HEAD], files.unseal)
    if not head.covers_work_once():
        found.append(Damaged(store.path, HEAD, "does not cover its work exactly once", "Start a new store."))
    found += _lanes(store, head) + _text(store, head) + _derived(store) + _maps(store, head)
    found += damage_among(head.manifest.inputs, partial(store.read_input, head))
    found += damage_among([store], Store.read_workload) if head.manifest.is_workload_stored else []
    with suppress(PermissionError):  # It is its owner's alone.
        found += damage_among(_present(store, [KEPT_CODE]), files.unseal)
    if head.manifest.has_main and head.finished:
        with suppress(PermissionError):  # So is this.
            found += damage_among([files], images.read_inputs)
    for parked in head.parked:
        damage = damage_among([parked.key], files.unseal)
        found += damage if damage and parked in store.read().parked else []
    chunks = range(table.chunk_count(head.table.rows))
    found += damage_among(chunks, partial(table.read_mark, files))
    for column in head.manifest.columns:
        if whole := damage_among([column], lambda name: sum(1 for _ in table.read_column(files, head, name))):
            found += damage_among(chunks, partial(table.read_chunk, files, head, column)) or whole
    return found


def _present(store: Store, keys: Iterable[str]) -> list[str]:
    return [key for key in keys if store.files.read(key).content is not None]


def _lanes(store: Store, head: Head) -> list[Damaged]:
    """In the saves, the final state, the pending records and the frames."""
    progress, files, found = head.lane_progress, store.files, []
    saves = all_saves(head)
    arrays = [(saved.key, state.grids(head.manifest, saved.lanes.size)) for saved in saves]
    for folder, grids in [*arrays, ("state", state.public_grids(head.manifest) if head.finished else {})]:
        for name, grid in grids.items():
            found += state.find_damage(files, f"{folder}/{name}/c", grid)
    sealed = pending_records.keys_of(progress)
    sealed += [state.kernels_key(saved) for saved in progress.saves if head.manifest.extent.has_kernel_passes]
    for saved in (one.saved for one in head.midsteps):
        sealed += [midsteps.held_key(saved), *_paused_work(store, head, saved)]
    sealed += origin.twin_keys(head) + ([progress.parked_frames.key] if progress.parked_frames else [])
    lists = map(frame_checksums.list_key, head.manifest.extent.frames)
    sealed += _present(store, lists)  # Their absence costs only time.
    found += damage_among(sealed, files.unseal)
    for name in head.manifest.extent.frames:
        found += frames.find_damage(files, head, name)
    if store.read().checkpoints != head.checkpoints:  # It is running, and has cleared old files away.
        return [
            damage for damage in found if not damage.key.startswith((state.SAVES, pending_records.PENDING))
        ]
    return found


def _paused_work(store: Store, head: Head, saved: SavedState) -> list[str]:
    if not head.manifest.has_main:
        return [state.kernels_key(saved)]
    with suppress(Damaged):
        return images.part_keys(store.files, saved)
    return [images.index_key(saved)]


def _text(store: Store, head: Head) -> list[Damaged]:
    try:
        return damage_among(runs.keys_of(store.files, head.printed), store.files.unseal)
    except Damaged as damage:
        return [damage]


def _maps(store: Store, head: Head) -> list[Damaged]:
    files, public = store.files, []
    exact = damage_among(maps.exact_keys(head), files.unseal)
    for key, map_chunk in maps.map_chunks(head.manifest).items():
        version, shown = head.maps.versions.get(key), files.read(key).content
        with suppress(Damaged):
            if (version or shown) and shown != maps.public_chunk(files, head, key, map_chunk):
                public.append(
                    Damaged(store.path, key, "differs from the last checkpoint" if shown else "is missing")
                )
    if store.read().maps != head.maps:  # The campaign is running, and has cleared old files away.
        return []
    return exact if claims.running(head, store.path) else exact + public


def _derived(store: Store) -> list[Damaged]:
    """While a campaign runs, these files may rightly be a moment behind, and its next commit mends them anyway."""
    head = store.read()
    expected = {key: content for stage in store.derived(head) for key, content in stage.items()}
    seen = {key: store.files.read(key) for key in expected}
    if claims.running(head, store.path) or store.read().checkpoints != head.checkpoints:
        return []
    sound_copy = not damage_among([HEAD_COPY], store.files.unseal)
    return [
        Damaged(
            store.path, key, "is missing" if seen[key].content is None else "differs from the last checkpoint"
        )
        for key, content in expected.items()
        if content != seen[key].content and not (key == HEAD_COPY and sound_copy)
    ]


def mend(store: Store, damaged: set[str], recompute: Callable[[Span], Iterator[Block]]) -> None:
    """Mend what can be mended of the files named in `damaged`. Nothing else may be writing."""
    for parked in store.restored().parked:
        if parked.key in damaged:
            discard(store, parked, "is damaged")
    store.delete(damaged & {KEPT_CODE})  # The next run makes it again.
    _mend_lanes(store, damaged)
    for key in damaged:
        if key.rpartition("/")[0] in (maps.MAPS, pending_records.PENDING, runs.TEXT):
            twins.mend(store.files, key)
    with suppress(Damaged):  # A map that is lost must not keep the records from being mended.
        store.publish_all(store.read())
    _mend_records(store, damaged, recompute)


def _mend_lanes(store: Store, damaged: set[str]) -> None:
    """Drop damaged state, which leaves the campaign unfinished: running it then computes or copies that again."""
    for key in filter(origin.holds, damaged):
        with suppress(Damaged):
            origin.mend(store.files, key)
    for key in sorted(damaged):
        store.update(partial(without_damaged, Damaged(store.path, key, "is damaged")))
    for name in store.read().manifest.extent.frames:
        if frame_checksums.list_key(name) in damaged:
            store.delete([frame_checksums.list_key(name)])
            frame_checksums.write(store.files, store.read(), name)
    if any(key.startswith("state/") for key in damaged.difference(*store.derived(store.read()))):
        store.update(lambda head: head.unpublished())


def _mend_records(store: Store, damaged: set[str], recompute: Callable[[Span], Iterator[Block]]) -> None:
    """Rewrite the chunks and marks among `damaged`. `recompute` gives the records of those items, in order.

    Nothing is written unless the column then has the checksum that the head recorded for it. Floats from
    another kind of device may not, and must not be passed off as the originals.
    """
    head, files = store.read(), store.files
    chunks, columns = range(table.chunk_count(head.table.rows)), head.manifest.columns
    marks, mark = [], Mark(0, 0)
    for chunk in chunks:
        with suppress(Damaged):  # An earlier mark serves too, at the cost of computing more.
            mark = table.read_mark(files, chunk)
        marks.append(mark)
        if table.mark_key(chunk) in damaged:
            files.write(table.mark_key(chunk), table.encode_mark(mark))

    for column in columns:
        lost = {c for c in chunks if damaged & {table.chunk_key(column, c), f"records/{column}"}}
        if not lost:
            continue
        mended, whole = {}, 0
        for chunk in chunks:
            if chunk in lost:
                rows = range(chunk * CHUNK_ROWS, min((chunk + 1) * CHUNK_ROWS, head.table.rows))
                blocks = recompute(Span(marks[chunk].item, head.frontier))
                values = _rows((block[column] for block in blocks), marks[chunk].row, rows, columns[column])
                mended[table.chunk_key(column, chunk)] = f"{SPARE}/{column}-{chunk}"
                files.write(
                    f"{SPARE}/{column}-{chunk}", table.encode_chunk(values.tobytes(), values.itemsize)
                )
            else:
                values = table.read_chunk(files, head, column, chunk)
            whole = table.checksum(values, whole)
        if whole == head.table.sums[column]:
            for key, spare in mended.items():
                files.write(key, files.read(spare).content or b"")
        files.delete(mended.values())


def _rows(blocks: Iterable[Any], row: int, wanted: range, dtype: str) -> Any:
    kept = [np.empty(0, dtype)]
    for block in blocks:
        kept.append(block[max(0, wanted.start - row) : wanted.stop - row].copy())
        row += len(block)
        if row >= wanted.stop:
            break
    return np.concatenate(kept)
