"""The commit of a whole program. Each checkpoint but the last is a midstep, whose save holds an image of it."""

from dataclasses import replace

from ..arrays import state
from ..errors import Fenced
from ..images import JOURNAL, PROGRAM
from ..schema import claims, lane_groups
from ..schema.entries import ONLY_LANE
from ..schema.head import Head
from ..text import runs
from . import midsteps
from .base import Change, Slice, Writer, counted


class ProgramWriter(Writer):
    def stage(self, token: str, done: Slice) -> Change:
        def confirm(head: Head) -> Head:
            claims.held(head, token, ONLY_LANE)
            if head.finished or done.saved in lane_groups.all_saves(head):
                raise Fenced  # An earlier try got through, though its reply did not.
            return head

        head, self._token = confirm(self.store.restored()), token
        if done.paused:
            return midsteps.stage(self._files, head, done, confirm)
        text = runs.append(self._files, head.printed, f"{token}-last", done.text)
        ended = {"midsteps": (), "text": text, "has_ended": True, "frontier": done.work}
        return lambda now: counted(replace(confirm(now), **ended), done)

    def settle(self) -> Head:
        saves, head = self._files.list(state.SAVES), self.store.restored()
        self.store.publish_all(head)
        self._clear_saves(saves, head)
        if head.finished:
            self._clear_lost_text(lambda now: now.finished)
            for folder in (JOURNAL, PROGRAM):
                self._files.delete_folder(folder)
        return head
