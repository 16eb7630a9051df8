"""A writer of chains or a simulation, with no workload and no worker, and the model of what it must store.

At step n, lane k adds n * k to its state, 1 to a sum and 1 to cell k % 4 of a map, and emits (k + n) % 3 records.
A simulation is lane 0 alone, and keeps a frame every third step.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from slicewise.storage.arrays import pending_records, state
from slicewise.storage.commit.base import Slice
from slicewise.storage.commit.stepped import SteppedWriter
from slicewise.storage.reader import results_of
from slicewise.storage.schema import claims, lane_groups
from slicewise.storage.schema.entries import LaneGroup, SavedState
from slicewise.storage.schema.head import new_head
from slicewise.storage.schema.manifest import MANIFESTS, MapSpec, Stepping
from slicewise.storage.schema.spans import Span
from slicewise.storage.store import Store
from toy_store import CELLS, Toy

LANES, STEPS, ROUND, FRAME_EVERY = 6, 12, 4, 3


def state_of(lane, step):
    return 1 + sum(n * (lane + 1) for n in range(step))


def rows_of(lanes, steps):
    """In the order of the table: by round, then by lane, then by step."""
    rows = [(lane, n) for lane in lanes for n in steps for _ in range((lane + n) % 3)]
    return sorted(rows, key=lambda row: (row[1] // ROUND, *row))


def create(path, shape="chains"):
    is_chains = shape == "chains"
    stepping = Stepping(LANES, STEPS, {"x": ("int64", ())}, ROUND)
    if not is_chains:
        stepping = Stepping(1, STEPS, {"x": ("int64", (1,))}, frames=("x",), frame_every=FRAME_EVERY)
    manifest = MANIFESTS[shape](
        *("toy", "", "", {}, {}, None, {}),
        axes=[(0, 1, STEPS), (0, 1, stepping.lanes)],
        total=stepping.lanes * STEPS,
        totals={"sum": "Sum(int)", "cells": "Sum(int, shape=(4,))"},
        columns={"lane": "int32", "n": "int64"},
        stepping=stepping,
        maps={"cells": MapSpec((4,), None)},
    )
    head, store = new_head(manifest, "a test", {"sum": [0]}, {"sum": 0}), Store(path)
    store.create(head, {})
    store.make_folders(head)
    store.publish()


class ToyLanes(Toy):
    Writer = SteppedWriter

    def reserve(self, size, which=0):
        """Claim up to `size` lanes of one of the groups that are free."""

        def reserved(head):
            free = lane_groups.unclaimed(head, ignoring=self.token)
            lanes = free[which % len(free)].lanes if free else None
            spans = (Span(lanes.start, min(lanes.stop, lanes.start + size)),) if lanes else ()
            return claims.with_claim(head, replace(claims.held(head, self.token), spans=spans))

        head = self.store.update(reserved)
        spans = claims.held(head, self.token).spans
        return LaneGroup(spans[0], lane_groups.step_of(head, spans[0].start)) if spans else None

    def commit(self, group, count, wrong=0):
        """Take the lanes `count` steps on, from their latest save, as a worker would."""
        head, lanes = self.store.read(), range(*group.lanes)
        manifest, steps = head.manifest, range(group.step, min(STEPS, group.step + count))
        x, at = np.ones(len(lanes), np.int64), np.zeros(len(lanes), int)
        for saved, part in lane_groups.sources(head.carried.saves, group):
            pieces = [data for _, data in state.read(self.store.files, manifest, saved, "x", part)]
            own = slice(part.start - lanes.start, part.stop - lanes.start)
            x[own], at[own] = np.concatenate(pieces).view(np.int64), saved.step
        frames = []
        for n in range(steps.stop):
            x += (at <= n) * n * (np.array(lanes) + 1)
            if n in steps and manifest.stepping.frames and (n + 1) % FRAME_EVERY == 0:
                frames.append({"x": x.copy()})
        saved = SavedState(
            group.lanes, steps.stop, f"{state.SAVES}/{self.token}-{head.checkpoints}-{steps.stop}"
        )
        with ThreadPoolExecutor(1) as thread:
            state.write(self.store.files, manifest, saved, lambda *_: x.view(np.uint8), thread)

        lane, n = np.array(rows_of(lanes, steps), np.int64).reshape(-1, 2).T
        block = {"lane": lane.astype(np.int32), "n": n + wrong}
        if manifest.shape == "chains":
            block[pending_records.ORDER] = (n // ROUND * LANES + lane).astype(np.uint64)
        work, cells = len(lanes) * len(steps), np.bincount(np.array(lanes) % 4, minlength=4) * len(steps)
        done = Slice(
            Span(steps.start, steps.stop),
            {"sum": [work]},
            [block] if len(n) else [],
            "toy",
            {CELLS: cells},
            frames=frames,
            saved=saved,
            progress=work,
        )
        return self.store.update(self.writer.stage(self.token, done))


def check_lanes(store, head):
    """Everything that this head refers to is as the model says, for the steps that its lanes have reached."""
    results, lanes = results_of(store, head), range(head.manifest.stepping.lanes)
    steps = [group.step for group in head.carried.groups for _ in range(*group.lanes)]
    rows = list(zip(*(results.records[name].tolist() for name in ("lane", "n")), strict=True))
    assert rows == rows_of(lanes, range(STEPS))[: len(rows)]
    files = (head.carried.held, *head.carried.queue)
    waiting = [block for file in files for block in pending_records.read(store.files, head.manifest, file)]
    rows += [
        row for block in waiting for row in zip(block["lane"].tolist(), block["n"].tolist(), strict=True)
    ]
    assert sorted(rows) == sorted(row for lane in lanes for row in rows_of([lane], range(steps[lane])))
    cells = np.bincount(np.array(lanes) % 4, steps, minlength=4)
    np.testing.assert_equal(results.totals, {"sum": sum(steps), "cells": cells})
    if not any(lane_groups.unsaved(head.carried, group) for group in head.carried.groups):
        assert results.state["x"].tolist() == [state_of(lane, n) if n else 0 for lane, n in enumerate(steps)]
    for saved in head.carried.saves:
        store.files.unseal(f"{saved.key}/x/c.0")
    for frames in results.frames.values():
        expected = [state_of(0, n) for n in range(FRAME_EVERY, steps[0] + 1, FRAME_EVERY)]
        assert frames[:].ravel().tolist() == expected[: len(frames)]
        parked = head.carried.parked_frames
        assert (parked.table.rows if parked else len(frames)) == len(expected)
