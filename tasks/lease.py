"""One device's hold on the store: its claim, its commits and its notes. It waits out I/O errors."""

import logging
import math
import socket
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Protocol, TypeVar

from ..storage.errors import Fenced, Replaced
from ..storage.files.mounts import local_lock_option
from ..storage.files.notes import StallNote
from ..storage.reader import stall_of
from ..storage.schema import claims
from ..storage.schema.entries import Claim, Failure
from ..storage.schema.head import Head
from ..storage.schema.spans import Span
from ..storage.schema.timeline import Sample
from . import policy
from .context import RunContext
from .devices.discovery import Device
from .errors import Stopped
from .workers.handle import SliceResult

T = TypeVar("T")

log = logging.getLogger("slicewise")


class Reservation(Protocol):
    """The work that a device asks for. It is a value, which is applied afresh whenever a swap is lost."""

    def applied(self, head: Head, token: str, keep: Span | None, expires: float) -> Head:
        """The head with the claim renewed, to cover `keep`, the work under way, and what is to follow."""
        ...


class Lease:
    """All that one device writes to the head goes through this, which keeps its claim alive."""

    def __init__(self, context: RunContext, device: Device) -> None:
        self._writer, self._store = context.plan.writer(), context.plan.store
        self._plan, self._device, self._stop = context.plan, device, context.stop
        self._stall = context.stall
        self._unrecorded: list[tuple[str, str]] = []
        self._head: Head | None = None
        self.seconds = policy.claim_seconds(context.settings.slice, context.settings.hang_after)
        self.token = ""

    @property
    def head(self) -> Head:
        """As this device last saw it."""
        return self._head or self.refresh()

    def refresh(self) -> Head:
        self._head = self.retrying(self._store.read)
        return self._head

    @property
    def spans(self) -> tuple[Span, ...]:
        return claims.held(self.head, self.token).spans

    def join(self, take_over: bool = False) -> None:
        """Take a new, empty claim in place of any before. Raises `Busy` if the device has a live one."""
        owner, take = (
            claims.this_process(self._store.path),
            claims.taking_over if take_over else claims.joined,
        )
        if option := local_lock_option(self._store.path):
            for other in claims.running(self.refresh(), self._store.path):
                if other.owner.host != owner.host:
                    advice = (
                        f"The folder is mounted with `{option}`, so only one machine at a time can run it."
                    )
                    raise claims.busy(other, advice)
        claim = Claim(uuid.uuid4().hex, owner, self._device.id, time.time() + self.seconds)
        self.change(lambda head: take(claims.left(head, self.token), claim))
        self.token = claim.token

    def leave(self) -> None:
        """Best effort: a claim dies with its process anyway."""
        try:
            self._store.update(lambda head: self._with_notes(claims.left(head, self.token)))
            self._store.publish()
        except Replaced:
            pass  # Our claim went with the old store.
        except OSError as error:
            log.warning("The store could not be written (%s). Its last checkpoint is safe.", error)

    def reserve(self, reservation: Reservation) -> None:
        """Claim work, if there is any. While there is none, this writes only to keep the claim alive."""
        self._head = self.retrying(self._writer.settle)
        try:
            is_due = self._is_due(claims.held(self.head, self.token))
        except Fenced:
            self.join()
            is_due = True
        wanted = claims.held(
            reservation.applied(self._without_dead(self.head), self.token, None, 0), self.token
        ).spans

        def reserved(head: Head) -> Head:
            self._plan.require_unchanged(head)
            return reservation.applied(head, self.token, None, time.time() + self.seconds)

        if wanted or self.spans or is_due:
            self.change(reserved)

    def keep_alive(self) -> None:
        """For a device that has no work: without this, the others would take it for dead."""
        if not any(one.token == self.token and not self._is_due(one) for one in self.head.claims):
            self.join()

    def _is_due(self, claim: Claim) -> bool:
        """Other machines judge a claim by the wall clock, and this one by the time that has passed."""
        soon = time.time() + self.seconds / 2
        return soon >= claim.expires or claims.has_lapsed(claim, soon)

    def renew(self) -> None:
        self.change(
            lambda head: claims.with_claim(
                head, replace(claims.held(head, self.token), expires=time.time() + self.seconds)
            )
        )

    def commit(self, result: SliceResult, keep: Span | None, reservation: Reservation) -> None:
        """Checkpoint a slice, and in the same swap claim work to follow `keep`, the slice under way."""
        name, lengths = self._device.name, [(end - start) / 1e9 for start, end in result.launches]
        sample = Sample(
            round(time.time(), 3), f"{socket.gethostname()} {name}", result.slice.work, result.took
        )

        def checkpoint() -> Head:
            with_slice = self._writer.stage(self.token, result.slice)

            def change(head: Head) -> Head:
                head = self._without_dead(with_slice(head))
                head = replace(head, timeline=head.timeline.adding(sample, lengths), stall=None)
                return self._with_notes(
                    reservation.applied(head, self.token, keep, time.time() + self.seconds)
                )

            return self._update(change)

        self.retrying(checkpoint)
        StallNote(self._store.path).remove()
        self._unrecorded.clear()
        self._head = self.retrying(self._writer.settle)

    def note(self, event: str, message: str, also: Callable[[Head], Head] = lambda head: head) -> None:
        log.warning("%s: %s", self._device.name, message)
        self.change(lambda head: also(head).noting(event, message, self._device.id))

    def fail(self, failure: Failure) -> None:
        self.change(
            lambda head: replace(head, failure=failure).noting("failed", failure.message, self._device.id)
        )

    def change(self, how: Callable[[Head], Head]) -> None:
        self._head = self.retrying(
            lambda: self._update(lambda head: self._with_notes(how(self._without_dead(head))))
        )
        self._unrecorded.clear()
        self.retrying(self._store.publish)

    def _update(self, change: Callable[[Head], Head]) -> Head:
        return self._store.update(lambda head: claims.stamped(head, change(head)))

    def _without_dead(self, head: Head) -> Head:
        """Without the claims of devices that have died or fallen silent."""
        tidy = claims.without_void(head, self._store.path, time.time(), sparing=self.token)
        for claim in head.claims:
            if claim not in tidy.claims and claim.owner.store == str(self._store.path):
                who = f"process {claim.owner.pid} on {claim.owner.host}"
                tidy = tidy.noting(
                    "run lost", f"{who} died or fell silent. Its checkpoints stand.", claim.device
                )
        return tidy

    def _with_notes(self, head: Head) -> Head:
        """With the notes that could not be written at the time."""
        for kind, message in self._unrecorded:
            head = head.noting(kind, message, self._device.id)
        return head

    def retrying(self, action: Callable[[], T]) -> T:
        """Repeat `action` until it meets no I/O error, or a stop is asked for. Errors that last are a stall."""
        stalls_at = math.inf
        for attempt in count():
            try:
                result = action()
            except OSError as error:
                message = f"The store cannot be written: {error}."
                if attempt == 0:
                    log.warning(
                        "%s Its last checkpoint is safe, and the campaign goes on once it can be.", message
                    )
                    self._unrecorded.append(("storage", message))
                    stalls_at = time.monotonic() + (
                        0 if stall_of(self._store, None) else policy.STALL_SECONDS
                    )
                elif time.monotonic() >= stalls_at:
                    stalls_at = math.inf
                    self._stall(message, stops_all=True)
                if self._stop.wait(policy.backoff(attempt, 0.5, 15)):
                    raise Stopped from error
            else:
                if attempt:
                    log.warning("The store can be written again.")
                return result
        raise AssertionError
