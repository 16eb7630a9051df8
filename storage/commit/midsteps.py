"""Checkpoints within a step or an item.

What a device has produced since its last whole checkpoint is held in the save, beside the state and the paused threads.
The next slice to end between steps or items takes it in. If the save is lost, that work is only done again.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..arrays.table import Block
from ..files import bundles
from ..files.base import Files
from ..schema.entries import Midstep, SavedState
from ..schema.head import Head
from ..schema.spans import Span
from ..text import runs
from .base import Change, Slice, counted

KEPT = 2  # So that damage to one costs a slice and not the step.


def held_key(saved: SavedState) -> str:
    return f"{saved.key}/held-results"


def stage(files: Files, head: Head, done: Slice, confirm: Callable[[Head], Head]) -> Change:
    assert done.saved and done.paused
    arrays = {
        "about": np.array(
            json.dumps([done.span, done.parts, done.kind, len(done.frames), done.work, done.finished_lanes])
        )
    }
    arrays |= {f"records/{name}": one for name, one in _joined(done.records).items()}
    arrays |= {f"maps/{key}": cells for key, cells in done.additions.items()}
    arrays |= {f"frame {n}/{name}": one for n, frame in enumerate(done.frames) for name, one in frame.items()}
    bundles.write(files, held_key(done.saved), arrays)
    printed = runs.append(files, head.printed, done.saved.key.rpartition("/")[2], done.text)
    return partial(
        _with,
        Midstep(done.saved, done.paused, printed, Span(done.span.start, done.goal), done.form, done.device),
        replace(done, progress=0),
        confirm,
    )


def _with(midstep: Midstep, done: Slice, confirm: Callable[[Head], Head], head: Head) -> Head:
    place = midstep.saved.lanes, midstep.work
    earlier = [one for one in confirm(head).midsteps if (one.saved.lanes, one.work) == place][: KEPT - 1]
    return counted(replace(head, midsteps=(midstep, *earlier, *head.without_midsteps(*place).midsteps)), done)


def _joined(records: Sequence[Block]) -> Block:
    return {
        name: np.concatenate([block[name] for block in records]) for name in (records[0] if records else ())
    }


def read_held(files: Files, midstep: Midstep) -> Slice:
    arrays = bundles.read(files, held_key(midstep.saved))
    span, parts, kind, frames, work, finished_lanes = json.loads(str(arrays["about"]))

    def under(group: str) -> bundles.Bundle:
        return {key.partition("/")[2]: one for key, one in arrays.items() if key.startswith(f"{group}/")}

    records = [block] if (block := under("records")) else []
    done = Slice(
        Span(*span), parts, records, kind, under("maps"), progress=work, finished_lanes=finished_lanes
    )
    return replace(done, frames=[under(f"frame {n}") for n in range(frames)])
