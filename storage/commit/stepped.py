"""The commit of chains and simulations. A slice's state is in its save already.

    holding all lanes that are left:   append frames and records  ->  swap the head  ->  publish
    beside other writers:              queue the records in a file  ->  swap the head; anyone merges the queue

On S3 records are always queued, for the reason that `table.append` gives.
Whoever merges the queue's first file writes the same bytes as any other would, so that needs no owner.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..arrays import frames, maps, pending_records, state, table
from ..arrays.table import Block
from ..errors import Damaged, Fenced
from ..reader import results_of
from ..schema import claims, lane_groups
from ..schema.head import Group, Head, Held, Maps
from ..store import Store
from .sweep import Reducer, Slice, counted


class _Outrun(Exception):
    """Another writer added to the maps meanwhile."""


class SteppedWriter:
    def __init__(self, store: Store, reducer: Reducer) -> None:
        self.store, self._files, self._reducer = store, store.files, reducer
        self._token = ""

    def commit(self, token: str, done: Slice, then: Callable[[Head], Head]) -> Head:
        """Make `done` durable, under the claim `token`. `then` changes the head in the same swap."""
        assert done.saved
        saved, self._token = done.saved, token
        moved, name = Group(saved.lanes, saved.step), saved.key.rpartition("/")[2]

        def confirm(head: Head) -> Head:
            claims.held(head, token, saved.lanes)
            if (
                saved in lane_groups.parts_of(head)[1].saves
                or lane_groups.step_of(head, saved.lanes.start) != done.span.start
            ):
                raise Fenced  # An earlier try got through, though its reply did not.
            return head

        head = confirm(self.store.restored())
        (stepping, carried), table_after, queued = lane_groups.parts_of(head), None, None
        new_frames = frames.append(self._files, head, done.frames, lambda: confirm(self.store.read()))
        others = claims.subtract([group.lanes for group in lane_groups.unfinished(head)], [saved.lanes])
        if others or carried.queue or not table.may_append_uncommitted(self._files, done.records):
            queued = pending_records.write(
                self._files,
                head.manifest,
                f"{pending_records.HELD}/{name}",
                pending_records.in_order(done.records),
            )
        else:
            mark = lane_groups.watermark(stepping, lane_groups.advanced(carried.groups, moved))
            table_after = self._release(head, done.records, mark, name, lambda: confirm(self.store.read()))

        def with_slice(now: Head) -> Head:
            after = lane_groups.parts_of(confirm(now))[1]
            if done.additions and now.maps != base.maps:
                raise _Outrun
            now = replace(now, maps=summed if done.additions else now.maps)
            every = lane_groups.advanced(after.groups, moved)
            after = replace(
                after,
                groups=every,
                saves=lane_groups.pruned([saved, *after.saves]),
                frames=new_frames,
                finished_lanes=after.finished_lanes + done.finished_lanes,
            )
            if table_after:
                now, after = replace(now, table=table_after[0]), replace(after, held=table_after[1])
            elif queued and (queued.key or after.held.key or after.queue):
                after = replace(
                    after, queue=(*after.queue, replace(queued, mark=lane_groups.watermark(stepping, every)))
                )
            parts = self._reducer.merge(now.parts, done.parts)
            now = replace(now, carried=after, frontier=now.frontier + done.work, parts=parts)
            return then(self._summarised(counted(replace(now, totals=self._reducer.values(parts)), done)))

        while True:
            with suppress(_Outrun):
                base, summed = self._add_to_maps(done)
                return self.store.update(with_slice)

    def settle(self) -> Head:
        """Merge the queue, publish, and clear up. Idempotent."""
        # Listed before the head is read, so that a new claim's files are never mistaken for a dead one's.
        saves, files = self._files.list(state.SAVES), self._files.list(pending_records.HELD)
        head = self.store.restored()
        while lane_groups.parts_of(head)[1].queue:
            head = self._merge_first(head)
        if not head.finished and not lane_groups.unfinished(head):
            answered = self._ask_until(head)
            head = (
                self._publish_state(answered)
                if answered and not lane_groups.unfinished(answered)
                else self.store.read()
            )
        self.store.publish_all(head)
        carried, busy = lane_groups.parts_of(head)[1], {claim.token for claim in head.claims} - {self._token}
        needed = {key for file in (carried.held, *carried.queue) for key in pending_records.twins(file)}
        needed |= {saved.key for saved in carried.saves}
        merged = head.checkpoints - len(carried.queue)

        def is_litter(key: str) -> bool:
            name = key.rpartition("/")[2]
            writer, _, number = name.partition("-")
            if (
                writer == "merged"
            ):  # Anyone may be writing that of a commit that this head has not seen merged.
                return key not in needed and "." not in name and int(number.partition("-")[0]) < merged
            return key not in needed and "." not in name and writer not in busy

        self._files.delete(filter(is_litter, files))
        for key in filter(is_litter, saves):
            self._files.delete_folder(key)
        return head

    def _add_to_maps(self, done: Slice) -> tuple[Head, Maps]:
        head = self.store.read()
        try:
            return head, maps.added(self._files, head, done.additions, self._reducer.add_cells)
        except Damaged:
            if self.store.read().maps != head.maps:
                raise _Outrun from None
            raise

    def _ask_until(self, head: Head) -> Head | None:
        """All lanes are at the goal. End the campaign there, or set the next. None if the head has changed since."""
        manifest, carried = head.manifest, lane_groups.parts_of(head)[1]
        if head.reason or not carried.goal:
            return head
        assert manifest.stepping
        goal, reason = manifest.next_count(carried.goal), ""
        if carried.finished_lanes == manifest.stepping.lanes:
            goal = manifest.stepping.steps
        elif manifest.is_count(carried.goal):
            try:
                reason = self._reducer.verdict(results_of(self.store, head), carried.goal)
            except Damaged as damage:
                if forget(self.store, damage).carried == carried:
                    raise
                return None
        after = replace(carried, goal=carried.goal if reason else goal)
        head = self.store.update(
            lambda now: replace(now, carried=after, reason=reason) if now.carried == carried else now
        )
        return head if head.carried == after else None

    def _release(
        self, head: Head, records: Sequence[Block], mark: int, name: str, confirm: Callable[[], object]
    ) -> tuple[table.Table, Held]:
        """Append the records up to the place `mark`, of those held and these, and hold the rest."""
        before = lane_groups.parts_of(head)[1].held
        if not records and (not before.key or before.first > mark):
            return head.table, before
        ready, rest = pending_records.split(
            pending_records.in_order([*pending_records.read(self._files, head.manifest, before), *records]),
            mark,
        )
        after = pending_records.write(self._files, head.manifest, f"{pending_records.HELD}/{name}-rest", rest)
        return table.append(self._files, head, ready, confirm), after

    def _merge_first(self, head: Head) -> Head:
        carried = lane_groups.parts_of(head)[1]
        first = carried.queue[0]

        def confirm(now: Head) -> Head:
            after = lane_groups.parts_of(now)[1]
            if (after.queue[:1], after.held, now.table) != ((first,), carried.held, head.table):
                raise Fenced
            return now

        def merged(now: Head) -> Head:
            after = lane_groups.parts_of(confirm(now))[1]
            after = replace(after, held=rest, queue=after.queue[1:])
            return self._summarised(replace(now, table=grown, carried=after))

        try:
            records = pending_records.read(self._files, head.manifest, first)
            name = f"merged-{head.checkpoints - len(carried.queue)}"
            grown, rest = self._release(head, records, first.mark, name, lambda: confirm(self.store.read()))
            return self.store.update(merged)
        except (Fenced, Damaged) as error:
            now = self.store.read()
            if isinstance(error, Damaged) and lane_groups.parts_of(now)[1].queue[:1] == (first,):
                raise
            return now

    def _publish_state(self, head: Head) -> Head:
        carried = lane_groups.parts_of(head)[1]

        def is_same(now: Head) -> bool:
            return now.carried == carried and now.manifest.stepping == head.manifest.stepping

        self._files.make_folders(f"state/{name}" for name in state.public_grids(head.manifest))
        try:
            for key, content in state.public_chunks(self._files, head):
                while (seen := self._files.see([key]))[key].content != content:
                    if not is_same(now := self.store.read()):
                        return now
                    if self._files.swap({key: content}, seen):
                        break
        except Damaged as damage:
            return forget(self.store, damage)
        done = replace(carried, is_published=True)
        return self.store.update(lambda now: replace(now, carried=done) if is_same(now) else now)

    def _summarised(self, head: Head) -> Head:
        try:
            summary: dict[str, Any] = self._reducer.summary(results_of(self.store, head))
        except Damaged as damage:
            # That state is computed again when its lanes are next taken up. Maps vanish if this swap is to lose.
            if not damage.key.startswith((state.SAVES, maps.MAPS)):
                raise
            summary = head.summary
        return replace(head, summary=summary)


def forget(store: Store, damage: Damaged) -> Head:
    """Drop the save that a damaged file belongs to."""

    def without(head: Head) -> Head:
        for saved in lane_groups.parts_of(head)[1].saves:
            if damage.key.startswith(f"{saved.key}/"):
                return lane_groups.forgetting(head, saved, f"{damage.key} {damage.problem}")
        return head

    return store.update(without)
