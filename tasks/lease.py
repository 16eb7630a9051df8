"""One device's seat at the store: its claim, its commits and its notes, patiently through I/O errors."""

import logging
import socket
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import TypeVar

from ..storage.commit.stepped import SteppedWriter
from ..storage.commit.sweep import Writer
from ..storage.errors import Fenced
from ..storage.schema import claims
from ..storage.schema.head import Claim, Failure, Head, Span
from ..storage.schema.timeline import Sample
from . import policy
from .devices.discovery import Device
from .errors import Stopped
from .workers.handle import Computed

T = TypeVar("T")
Reserving = Callable[[Head, Span | None, float], Head]  # See `Course.reserved`.

log = logging.getLogger("slicewise")


class Seat:
    def __init__(
        self, writer: Writer | SteppedWriter, device: Device, lease: float, stop: threading.Event
    ) -> None:
        self._writer, self._store = writer, writer.store
        self._device, self.lease, self._stop = device, lease, stop
        self._unrecorded: list[tuple[str, str]] = []
        self.token = ""
        self.head: Head  # As last seen.

    @property
    def spans(self) -> tuple[Span, ...]:
        return claims.held(self.head, self.token).spans

    def join(self, relieve: bool = False) -> None:
        """Take a new, empty claim in place of any before. Raises `Busy` if the device has a live one."""
        owner, take = claims.this_process(self._store.path), claims.relieving if relieve else claims.joined
        claim = Claim(uuid.uuid4().hex, owner, self._device.id, time.time() + self.lease)
        self.change(lambda head: take(claims.left(head, self.token), claim))
        self.token = claim.token

    def leave(self) -> None:
        """Best effort: a claim dies with its process anyway."""
        try:
            self._store.update(lambda head: self._recorded(claims.left(head, self.token)))
            self._store.publish()
        except OSError as error:
            log.warning("The store could not be written (%s). Its last checkpoint is safe.", error)

    def reserve(self, reserved: Reserving) -> None:
        """Claim work, if there is any. While there is none, this writes only to keep the claim alive."""
        self.head = self.patiently(self._writer.settle)
        try:
            expires = claims.held(self.head, self.token).expires
        except Fenced:
            self.join()
            expires = 0
        wanted = claims.held(reserved(self._tidied(self.head), None, 0), self.token).spans
        if wanted or self.spans or expires - time.time() < self.lease / 2:
            self.change(lambda head: reserved(head, None, time.time() + self.lease))

    def renew(self) -> None:
        self.change(
            lambda head: claims.with_claim(
                head, replace(claims.held(head, self.token), expires=time.time() + self.lease)
            )
        )

    def commit(self, computed: Computed, keep: Span | None, reserved: Reserving) -> None:
        """Checkpoint a slice, and in the same swap claim work to follow `keep`, the slice under way."""
        done, lengths = computed.slice, [(end - start) / 1e9 for start, end in computed.launches]
        sample = Sample(
            round(time.time(), 3),
            f"{socket.gethostname()} {self._device.name}",
            done.work,
            computed.took,
        )

        def then(head: Head) -> Head:
            head = replace(head, timeline=head.timeline.adding(sample, lengths))
            return self._recorded(reserved(self._tidied(head), keep, time.time() + self.lease))

        self.patiently(lambda: self._writer.commit(self.token, done, then))
        self._unrecorded.clear()
        self.head = self.patiently(self._writer.settle)

    def note(self, kind: str, message: str, also: Callable[[Head], Head] = lambda head: head) -> None:
        log.warning("%s: %s", self._device.name, message)
        self.change(lambda head: also(head).noting(kind, message, self._device.id))

    def fail(self, failure: Failure) -> None:
        self.change(
            lambda head: replace(head, failure=failure).noting("failed", failure.message, self._device.id)
        )

    def change(self, how: Callable[[Head], Head]) -> None:
        self.head = self.patiently(
            lambda: self._store.update(lambda head: self._recorded(how(self._tidied(head))))
        )
        self._unrecorded.clear()
        self.patiently(self._store.publish)

    def _tidied(self, head: Head) -> Head:
        tidy = claims.without_void(head, self._store.path, time.time(), sparing=self.token)
        for claim in head.claims:
            if claim not in tidy.claims and claim.owner.store == str(self._store.path):
                who = f"process {claim.owner.pid} on {claim.owner.host}"
                tidy = tidy.noting(
                    "run lost", f"{who} died or fell silent. Its checkpoints stand.", claim.device
                )
        return tidy

    def _recorded(self, head: Head) -> Head:
        for kind, message in self._unrecorded:
            head = head.noting(kind, message, self._device.id)
        return head

    def patiently(self, action: Callable[[], T]) -> T:
        for attempt in count():
            try:
                result = action()
            except OSError as error:
                if attempt == 0:
                    message = f"The store cannot be written: {error}."
                    log.warning(
                        "%s Its last checkpoint is safe, and the campaign goes on once it can be.", message
                    )
                    self._unrecorded.append(("storage", message))
                if self._stop.wait(policy.backoff(attempt, 0.5, 15)):
                    raise Stopped from error
            else:
                if attempt:
                    log.warning("The store can be written again.")
                return result
        raise AssertionError
