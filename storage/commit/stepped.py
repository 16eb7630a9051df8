"""The commit of chains and simulations. A slice's state is in its save already.

    holding all lanes that are left:   append frames and records  ->  swap the head  ->  publish
    beside other writers:              queue the records in a file  ->  swap the head; anyone merges the queue

On S3 records are always queued, for the reason that `table.append` gives.
Frames are parked only where other bytes are in their way, for the reason that `frames.append` gives.
Whoever merges the queue's first file writes the same bytes as any other would, so that needs no owner.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ..arrays import frames, maps, pending_records, state, table
from ..arrays.table import Block
from ..errors import Damaged, Fenced
from ..files import bundles
from ..outcome import steps_since, with_steps_counted
from ..reader import results_of
from ..schema import claims, lane_groups
from ..schema.entries import LaneGroup, Maps, ParkedFrames, PendingRecords
from ..schema.head import Head
from ..schema.lane_groups import without_damaged
from ..schema.spans import Span, subtract
from ..text import runs
from . import midsteps
from .base import Change, Slice, Writer, counted


class SteppedWriter(Writer):
    def stage(self, token: str, done: Slice) -> Change:
        assert done.saved
        saved, self._token = done.saved, token
        moved, name = LaneGroup(saved.lanes, saved.step), saved.key.rpartition("/")[2]

        def confirm(head: Head) -> Head:
            claims.held(head, token, saved.lanes)
            if (
                saved in lane_groups.all_saves(head)
                or lane_groups.step_of(head, saved.lanes.start) != done.span.start
            ):
                raise Fenced  # An earlier try got through, though its reply did not.
            return head

        head = confirm(self._unpark_frames(self.store.restored()))
        if done.paused:
            return midsteps.stage(self._files, head, done, confirm)
        printed = runs.append(self._files, head.printed, name, done.text)
        extent, progress = lane_groups.current_extent(head), head.lane_progress
        table_after = queued = None
        summed: list[Maps] = []  # The maps that this slice was last added to, and the sum.

        def add_to_maps(now: Head) -> Maps:
            if summed[:1] != [now.maps]:  # Other writers add to them too.
                summed[:] = now.maps, maps.added(self._files, now, done.additions, self._reducer.add_cells)
            return summed[1]

        new_frames, left = frames.append(self._files, head, done.frames, lambda: confirm(self.store.read()))
        if parked := ParkedFrames(f"{saved.key}/parked-frames", new_frames) if left else None:
            bundles.write(self._files, parked.key, left)
        others = subtract([group.lanes for group in lane_groups.unfinished(head)], [saved.lanes])
        if others or progress.queue or not table.may_append_uncommitted(self._files, done.records):
            queued = pending_records.write(
                self._files,
                head.manifest,
                f"{pending_records.PENDING}/{name}",
                pending_records.in_order(done.records),
            )
        else:
            mark = lane_groups.watermark(extent, lane_groups.advanced(progress.groups, moved))
            table_after = self._release(head, done.records, mark, name, lambda: confirm(self.store.read()))

        may_be_fewer = head.manifest.unit == "steps" and (progress.finished_lanes or done.finished_lanes)
        taken = steps_since(self._files, head, saved) if may_be_fewer else None

        def with_slice(now: Head) -> Head:
            after, taken_before = confirm(now).lane_progress, now.steps_taken
            now = replace(
                now.without_midsteps(saved.lanes, Span(0, lane_groups.EVERYTHING)), maps=add_to_maps(now)
            )
            every = lane_groups.advanced(after.groups, moved)
            after = replace(
                after,
                groups=every,
                saves=lane_groups.pruned([saved, *after.saves]),
                frames=after.frames if parked else new_frames,
                parked_frames=parked,
                finished_lanes=after.finished_lanes + done.finished_lanes,
                printed=printed,
                steps_taken=None,  # Unless it is known here, `_summarised` finds it.
            )
            if taken is not None and taken_before is not None:
                after = replace(after, steps_taken=taken_before + taken)
            if done.reason:  # With the goal here, no lane is unfinished.
                now, after = replace(now, reason=done.reason), replace(after, goal=saved.step)
            if table_after:
                now, after = replace(now, table=table_after[0]), replace(after, held=table_after[1])
            elif queued and (queued.key or after.held.key or after.queue):
                after = replace(
                    after, queue=(*after.queue, replace(queued, mark=lane_groups.watermark(extent, every)))
                )
            parts = self._reducer.merge(now.parts, done.parts)
            now = replace(now, carried=after, frontier=now.frontier + done.work, parts=parts)
            now = counted(replace(now, totals=self._reducer.values(parts)), done)
            return now if parked else self._summarised(now)  # The summary waits for the frames.

        with suppress(Damaged):  # Ahead of the swap, for which other devices wait. It tries again if need be.
            add_to_maps(self.store.read())
        return with_slice

    def settle(self) -> Head:
        # Listed before the head is read, so that a new claim's files are never mistaken for a dead one's.
        saves, files = self._files.list(state.SAVES), self._files.list(pending_records.PENDING)
        head = self._unpark_frames(self.store.restored())
        while head.lane_progress.queue:
            head = self._merge_first(head)
        if not head.finished and not lane_groups.unfinished(head):
            answered = self._ask_until(head)
            head = (
                self._publish_state(answered)
                if answered and not lane_groups.unfinished(answered)
                else self.store.read()
            )
        self.store.publish_all(head)
        progress = head.lane_progress
        needed = set(pending_records.keys_of(progress))
        merged = head.checkpoints - len(progress.queue)

        def is_garbage(key: str) -> bool:
            name = key.rpartition("/")[2]
            writer, _, number = name.partition("-")
            if writer == "merged":  # Anyone may be writing the merge of a commit that is still in the queue.
                return key not in needed and "." not in name and int(number.partition("-")[0]) < merged
            return key not in needed and self._is_abandoned(key, head)

        self._files.delete(filter(is_garbage, files))
        self._clear_saves(saves, head)
        return head

    def _unpark_frames(self, head: Head) -> Head:
        if not (parked := head.lane_progress.parked_frames):
            return head
        loss = ""

        def confirm(now: Head) -> Head:
            if now.lane_progress.parked_frames != parked:
                raise Fenced
            return now

        def unparked(now: Head) -> Head:
            now = replace(
                now, carried=replace(confirm(now).lane_progress, frames=parked.table, parked_frames=None)
            )
            return now.noting("damage", loss) if loss else self._summarised(now)

        try:
            try:
                frames.unpark(self._files, head, parked, lambda: confirm(self.store.read()))
            except Damaged as damage:  # Readers refuse those frames, and the rest can go on.
                loss = f"{damage.key} {damage.problem}. `verify --repair` computes its frames again."
            return self.store.update(unparked)
        except Fenced:  # Another writer has done it, and may have parked more.
            return self._unpark_frames(self.store.read())

    def _ask_until(self, head: Head) -> Head | None:
        """All lanes are at the goal. End the campaign there, or set the next. None if the head has changed since."""
        manifest, progress = head.manifest, head.lane_progress
        if head.reason or not progress.goal:
            return head
        goal, reason = manifest.next_until(progress.goal), ""
        if progress.finished_lanes == manifest.extent.lanes:
            goal = manifest.extent.steps
        elif manifest.is_count(progress.goal):
            try:
                results = results_of(self.store, with_steps_counted(self._files, head))
                reason = self._reducer.verdict(results, progress.goal)
            except Damaged as damage:
                if self.store.update(partial(without_damaged, damage)).carried == progress:
                    raise
                return None
        after = replace(progress, goal=progress.goal if reason else goal)
        head = self.store.update(
            lambda now: replace(now, carried=after, reason=reason) if now.carried == progress else now
        )
        return head if head.carried == after else None

    def _release(
        self, head: Head, records: Sequence[Block], mark: int, name: str, confirm: Callable[[], object]
    ) -> tuple[table.Table, PendingRecords]:
        """Append the records up to the position `mark`, of those held and these, and hold the rest."""
        before = head.lane_progress.held
        if not records and (not before.key or before.first > mark):
            return head.table, before
        ready, rest = pending_records.split(
            pending_records.in_order([*pending_records.read(self._files, head.manifest, before), *records]),
            mark,
        )
        after = pending_records.write(
            self._files, head.manifest, f"{pending_records.PENDING}/{name}-rest", rest
        )
        return table.append(self._files, head, ready, confirm), after

    def _merge_first(self, head: Head) -> Head:
        progress = head.lane_progress
        first = progress.queue[0]

        def confirm(now: Head) -> Head:
            after = now.lane_progress
            if (after.queue[:1], after.held, now.table) != ((first,), progress.held, head.table):
                raise Fenced
            return now

        def merged(now: Head) -> Head:
            after = confirm(now).lane_progress
            after = replace(after, held=rest, queue=after.queue[1:])
            return self._summarised(replace(now, table=grown, carried=after))

        try:
            records = pending_records.read(self._files, head.manifest, first)
            name = f"merged-{head.checkpoints - len(progress.queue)}-{head.id}"
            grown, rest = self._release(head, records, first.mark, name, lambda: confirm(self.store.read()))
            return self.store.update(merged)
        except (Fenced, Damaged) as error:
            now = self.store.read()
            if isinstance(error, Damaged) and now.lane_progress.queue[:1] == (first,):
                raise
            return now

    def _publish_state(self, head: Head) -> Head:
        progress = head.lane_progress

        def is_same(now: Head) -> bool:
            return now.carried == progress and now.manifest.extent == head.manifest.extent

        self._files.make_folders(f"state/{name}" for name in state.public_grids(head.manifest))
        try:
            for key, content in state.public_chunks(self._files, head):
                while (seen := self._files.see([key]))[key].content != content:
                    if not is_same(now := self.store.read()):
                        return now
                    if self._files.swap({key: content}, seen):
                        break
        except Damaged as damage:
            return self.store.update(partial(without_damaged, damage))
        if head.manifest.extent.has_kernel_passes:
            self._clear_lost_text(is_same)
        done = replace(progress, is_published=True)
        return self.store.update(lambda now: replace(now, carried=done) if is_same(now) else now)

    def _summarised(self, head: Head) -> Head:
        try:
            head = with_steps_counted(self._files, head)
            summary: dict[str, Any] = self._reducer.summary(results_of(self.store, head))
        except Damaged as damage:
            # That state is computed again when its lanes are next taken up. Maps vanish if this swap is to lose.
            if not damage.key.startswith((state.SAVES, maps.MAPS)):
                raise
            summary = head.summary
        return replace(head, summary=summary)
