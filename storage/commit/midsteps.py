"""Checkpoints within a step.

What a simulation has produced since its last checkpoint between steps is held in the save, beside the state and the
paused threads. The slice that ends the step takes it in.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ..arrays import bundles, maps, pending_records
from ..files.base import Files
from ..schema.entries import Midstep, SavedState
from ..schema.head import Head
from ..schema.manifest import Manifest
from ..schema.spans import Span
from ..text import runs
from .base import Change, Reducer, Slice, counted

KEPT = 2  # So that damage to one costs a slice and not the step.


def held_key(saved: SavedState) -> str:
    return f"{saved.key}/held-results"


def stage(files: Files, head: Head, done: Slice, confirm: Callable[[Head], Head]) -> Change:
    assert done.saved and done.paused
    arrays = {"about": np.array(json.dumps([done.span, done.parts, done.kind, len(done.frames)]))}
    arrays |= {f"records/{name}": one for name, one in pending_records.in_order(done.records).items()}
    arrays |= {f"maps/{key}": cells for key, cells in done.additions.items()}
    arrays |= {f"frame {n}/{name}": one for n, frame in enumerate(done.frames) for name, one in frame.items()}
    bundles.write(files, held_key(done.saved), arrays)
    printed = runs.append(files, head.printed, done.saved.key.rpartition("/")[2], done.text)
    return partial(_with, Midstep(done.saved, done.paused, printed), replace(done, progress=0), confirm)


def _with(midstep: Midstep, done: Slice, confirm: Callable[[Head], Head], head: Head) -> Head:
    progress = confirm(head).lane_progress
    return counted(
        replace(head, carried=replace(progress, midsteps=(midstep, *progress.midsteps)[:KEPT])), done
    )


def read_held(files: Files, midstep: Midstep) -> Slice:
    arrays = bundles.read(files, held_key(midstep.saved))
    span, parts, kind, frames = json.loads(str(arrays["about"]))

    def under(group: str) -> bundles.Bundle:
        return {key.partition("/")[2]: one for key, one in arrays.items() if key.startswith(f"{group}/")}

    records = [block] if (block := under("records")) else []
    return Slice(
        Span(*span), parts, records, kind, under("maps"), frames=[under(f"frame {n}") for n in range(frames)]
    )


def joined(manifest: Manifest, reducer: Reducer, held: Slice, done: Slice) -> Slice:
    """As one slice. The text of `held` is in the store already."""
    return replace(
        done,
        span=Span(held.span.start, done.span.stop),
        parts=reducer.merge(held.parts, done.parts),
        records=[*held.records, *done.records],
        additions=maps.merged(manifest, reducer.add_cells, held.additions, done.additions),
        frames=[*held.frames, *done.frames],
        progress=held.work + done.work,
    )
