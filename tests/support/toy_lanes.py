"""A writer of chains or a simulation, with no workload and no worker, and the model of what it must store.

At step n, lane k adds n * k to its state, 1 to a sum and 1 to cell k % 4 of a map, and emits (k + n) % 3 records.
A simulation is lane 0 alone, and keeps a frame every third step.
"""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from slicewise.storage.arrays import pending_records, state
from slicewise.storage.commit.stepped import SteppedWriter
from slicewise.storage.commit.sweep import Slice
from slicewise.storage.schema import claims, lane_groups
from slicewise.storage.schema.head import Carried, Group, Head, Saved, Span
from slicewise.storage.schema.manifest import Manifest, MapKind, Stepping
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
    manifest = Manifest(
        *("toy", "", "", {}, {}, None, {}),
        axes=[(0, 1, STEPS), (0, 1, stepping.lanes)],
        total=stepping.lanes * STEPS,
        totals={"sum": "Sum(int)", "cells": "Sum(int, shape=(4,))"},
        columns={"lane": "int32", "n": "int64"},
        shape=shape,
        stepping=stepping,
        maps={"cells": MapKind((4,), None)},
    )
    carried = Carried((Group(Span(0, stepping.lanes), 0),))
    head, store = (
        Head(manifest, time.time(), "a test", 0, {"sum": [0]}, {"sum": 0}, carried=carried),
        Store(path),
    )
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
        return Group(spans[0], lane_groups.step_of(head, spans[0].start)) if spans else None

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
        saved = Saved(group.lanes, steps.stop, f"{state.SAVES}/{self.token}-{uuid.uuid4().hex[:8]}")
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
        return self.writer.commit(self.token, done, lambda head: head)
