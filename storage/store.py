"""A store's head: finding it, changing it, and keeping the public arrays in step with it."""

import json
import logging
import os
import random
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import NDArray

from .arrays import inputs as input_files
from .arrays import maps, table, zarr_metadata
from .errors import Damaged, Replaced, StoreError, moved_or_deleted
from .files.base import PRIVATE, File, Files, seal
from .files.credentials import redacted
from .files.disk import Disk
from .files.notes import StallNote
from .files.s3 import Bucket
from .schema import head as heads
from .schema.head import FORMAT, Head

HEAD, HEAD_COPY = f"{PRIVATE}/head", f"{PRIVATE}/head.copy"
INPUTS, PARKED, SOURCES = f"{PRIVATE}/inputs", f"{PRIVATE}/parked", f"{PRIVATE}/sources"
WORKLOAD, KEPT_CODE, DEFAULTS = f"{PRIVATE}/workload", f"{PRIVATE}/kept-code", f"{SOURCES}/defaults"
LONGEST_BACKOFF = 1.0

T = TypeVar("T")

log = logging.getLogger("slicewise")


class Store:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.files = _files_at(os.fspath(path))
        self.path = self.files.root
        self.name = str(self.path).replace(os.sep, "/").rpartition("/")[2]
        self._updating, self._publishing = threading.RLock(), threading.RLock()
        self._published: list[str] = []  # The files that followed from the head last time.
        self._maps_shown: dict[str, str | None] = {}
        self._campaign = ""  # That of the first head read. Each claim and commit reads one, so checks it.
        self._last_decoded: tuple[bytes, Head] | None = None

    def exists(self, remedy: str = "It is not empty either, so name a new or empty folder.") -> bool:
        """Whether a campaign is here. If not, this may be the start of one; anything else is refused."""
        self.files.check_usable()
        if stated := self.stated_format():
            self._refuse_newer(stated, zarr_metadata.ROOT)
            return True
        names = self.files.list("")
        if names and PRIVATE not in names:
            raise StoreError(f"{self.path} is not a Slicewise store. {remedy}")
        return zarr_metadata.ROOT in names or not {HEAD, HEAD_COPY}.isdisjoint(self.files.list(PRIVATE))

    def require(self) -> "Store":
        """The caller expects a campaign here, and a new one would only be in the way of bringing that back."""
        if self.exists("Name one campaign's own folder."):
            return self
        if StallNote(self.path).read():  # This machine has tried to run one here.
            raise moved_or_deleted(self.path)
        raise StoreError(
            f"There is no campaign at {self.path}. Check the name. If it was moved, name it where it is now, and "
            "if its disk is not mounted, mount that."
        )

    def check_writable(self) -> None:
        self.files.check_writable()

    def create(
        self, head: Head, inputs: Mapping[str, NDArray[Any]], originals: Mapping[str, Sequence[Path]] = {}
    ) -> None:
        """The head comes last, so a crash leaves no campaign. If another process gets there first, it stands."""
        self.files.make_root()
        self.files.make_folders([PRIVATE, INPUTS])
        self.write_inputs(head, inputs, originals)
        seen = self.files.see([HEAD])
        if seen[HEAD].content is None:
            self.files.swap({HEAD: seal(heads.encode(_without_credentials(head)))}, seen)

    def make_folders(self, head: Head) -> None:
        self.files.make_folders([PARKED, SOURCES, table.MARKS, *zarr_metadata.folders(head.manifest)])

    def read(self) -> Head:
        """The head, or what its copy says if it is damaged."""
        return self._read(self.files.read(HEAD))[0]

    def restored(self) -> Head:
        """The head, written again from its copy if it is damaged."""
        head, damage = self._read(self.files.read(HEAD))
        return self.update(lambda head: head) if damage else head

    def update(self, change: Callable[[Head], Head]) -> Head:
        """Swap in `change(head)`, which is called again whenever another writer gets in between."""
        return _in_turn(self._updating, lambda: self._try_update(change))

    def publish(self) -> None:
        """Bring every file that follows from the head up to date, which also mends any that is damaged.

        Each write is conditional on a generation noted *before* the head was read. So a stale writer can
        only lose, and nothing public ever moves backward.
        """

        def attempt() -> bool:
            while True:
                seen = self.files.see(self._published)
                stages = self.derived(self.read())
                self._published = [key for stage in stages for key in stage]
                if seen.keys() >= set(self._published):
                    return all(self._bring_up(stage, seen) for stage in stages)

        _in_turn(self._publishing, attempt)

    def publish_all(self, head: Head) -> None:
        """With the maps, which only a writer has the time for. `head` is one that was read before."""
        maps.publish(self.files, self.read, self._maps_shown)
        self.publish()
        self.delete(maps.garbage(self.files, head))  # Only now, since the head's copy needed them.

    def delete(self, keys: Iterable[str]) -> None:
        """Delete files whose names are never used again, unless they turn out to be another campaign's."""
        if keys := list(keys):
            self.read()
            self.files.delete(keys)

    def derived(self, head: Head) -> list[dict[str, bytes]]:
        """The files that follow from a head, in the order of writing. The copy is never behind the rest."""
        return [{HEAD_COPY: seal(heads.encode(head))}, *zarr_metadata.render(head)]

    def read_input(self, head: Head, name: str) -> NDArray[Any]:
        try:
            return input_files.joined(input_key(head, name), self._unseal_copy)
        except Damaged as damage:
            remedy = (
                f"It cannot be recomputed: run the campaign again with --input {name}=PATH to restore it."
            )
            raise Damaged(self.path, damage.key, damage.problem, remedy) from None

    def write_inputs(
        self, head: Head, inputs: Mapping[str, NDArray[Any]], originals: Mapping[str, Sequence[Path]] = {}
    ) -> None:
        """Store those that are not there and sound already. `originals` has the files that each was read from."""
        for name, array in inputs.items():
            try:
                self.read_input(head, name)
            except Damaged:
                for key, content in input_files.parts(input_key(head, name), array):
                    self.files.write_copy(key, seal(content), originals.get(name, ()))

    def read_workload(self) -> bytes:
        """The pickle of a workload that no file defines. Only a command that would run the workload loads it."""
        try:
            return self._unseal_copy(WORKLOAD)
        except Damaged as damage:
            remedy = "Run the program that made the campaign again to restore it."
            raise Damaged(self.path, WORKLOAD, damage.problem, remedy) from None

    def write_workload(self, pickle: bytes) -> None:
        """It is for its owner alone, since it holds values from a process's memory."""
        self._keep(WORKLOAD, seal(pickle), ())

    def read_kept_code(self) -> bytes:
        return self._unseal_copy(KEPT_CODE)

    def write_kept_code(self, content: bytes) -> None:
        """It too is for its owner alone."""
        with suppress(PermissionError):  # Another user's is there.
            self._keep(KEPT_CODE, seal(content), ())

    def keep_source(self, name: str, text: str, originals: Sequence[Path]) -> None:
        """For the record. Nothing runs it."""
        with suppress(PermissionError):  # Another user's is there.
            self._keep(f"{SOURCES}/{name}.txt", redacted(text).encode(), originals)

    def read_sources(self) -> list[str]:
        texts = []
        for key in self.files.list(SOURCES):
            with suppress(PermissionError):
                texts += [self.files.read(key).content or b""] if key.endswith(".txt") else []
        return [text.decode(errors="replace") for text in texts]

    def read_defaults(self) -> dict[str, str] | None:
        """A digest of each default of the workload's parameters, or None if the store has no such record."""
        with suppress(ValueError):
            return json.loads(self.files.read(DEFAULTS).content or b"")
        return None

    def write_defaults(self, digests: Mapping[str, str]) -> None:
        self._bring_up({DEFAULTS: json.dumps(digests, sort_keys=True).encode()}, self.files.see([DEFAULTS]))

    def _keep(self, key: str, content: bytes, originals: Sequence[Path]) -> None:
        if self.files.read(key).content != content:
            self.files.write_copy(key, content, originals)

    def _unseal_copy(self, key: str) -> bytes:
        try:
            return self.files.unseal(key)
        except PermissionError:
            if not isinstance(self.path, Path):
                raise
            raise StoreError(
                f"You may not read {self.path / key}, which is as private as what it was copied from. Its owner "
                "can share it with chmod."
            ) from None

    def _try_update(self, change: Callable[[Head], Head]) -> Head | None:
        seen = self.files.see([HEAD])
        before, damage = self._read(seen[HEAD])
        if damage:
            # The copy may be a checkpoint behind, so no claim in it can be trusted.
            message = f"{HEAD} {damage.problem}, and was restored from its copy."
            if self._swap(replace(before, claims=()).noting("damage", message), seen):
                log.warning(message)
            return None
        try:
            after = change(before)
        except Damaged:
            if self.files.read(HEAD).content == seen[HEAD].content:
                raise
            return None  # Another writer has moved on, and cleared away files that `before` names.
        if after is before:
            return after
        after = _without_credentials(after, before)
        return after if self._swap(after, seen) else None

    def _swap(self, head: Head, seen: Mapping[str, File]) -> bool:
        content = seal(heads.encode(head))
        return content == seen[HEAD].content or self.files.swap({HEAD: content}, seen)

    def stated_format(self) -> int | None:
        try:
            return int(
                json.loads(self.files.read(zarr_metadata.ROOT).content or b"")["attributes"][
                    "slicewise_format"
                ]
            )
        except (ValueError, KeyError, TypeError, OSError):
            return None

    def _bring_up(self, contents: Mapping[str, bytes], seen: Mapping[str, File]) -> bool:
        changed = {key: content for key, content in contents.items() if content != seen[key].content}
        self.files.make_folders({key.rpartition("/")[0] for key in changed})
        return self.files.swap(changed, seen)

    def _read(self, file: File) -> tuple[Head, Damaged | None]:
        try:
            return self._decode(HEAD, file), None
        except Damaged as damage:
            try:
                return self._decode(HEAD_COPY, self.files.read(HEAD_COPY)), damage
            except Damaged:
                if file.content is None and self.files.read(zarr_metadata.ROOT).content is None:
                    raise moved_or_deleted(self.path) from None
                remedy = (
                    "So is its copy, so the campaign cannot go on. Zarr can still read what was published."
                )
                raise Damaged(self.path, HEAD, damage.problem, remedy) from None

    def _decode(self, key: str, file: File) -> Head:
        content, last = self.files.unseal(key, file), self._last_decoded
        if last and last[0] == content:
            return last[1]
        fields = json.loads(content)
        self._refuse_newer(fields["format"], key)
        try:
            head = heads.decode(fields)
        except ValueError as error:
            raise StoreError(
                f"The {key} of {self.path} holds what this Slicewise does not know: {error}. "
                "Open it with the version that wrote it, or a later one."
            ) from None
        self._campaign = self._campaign or head.campaign
        if head.campaign != self._campaign:
            raise Replaced(
                f"{self.path} was deleted and made again while this process was using it, and now holds another "
                "campaign. None of this process's work was added to that."
            )
        self._last_decoded = content, head
        return head

    def _refuse_newer(self, stated: int, key: str) -> None:
        if stated > FORMAT:
            raise StoreError(
                f"{self.path} is in format {stated}, according to its {key}, and this Slicewise reads up to "
                f"format {FORMAT}. Upgrade Slicewise to open it."
            )


def _without_credentials(head: Head, before: Head | None = None) -> Head:
    """A message may quote an exception of the user's code, or a line of it. Those in `before` have been seen to."""
    known = {*before.events, *before.findings} if before else set()

    def cleaned(entry: Any) -> Any:
        return entry if entry in known else replace(entry, message=redacted(entry.message))

    failure = head.failure and replace(head.failure, message=redacted(head.failure.message))
    events, findings = (tuple(map(cleaned, entries)) for entries in (head.events, head.findings))
    return replace(head, failure=failure, events=events, findings=findings)


def _in_turn(lock: AbstractContextManager[Any], attempt: Callable[[], T | None]) -> T:
    """Repeat a conditional write until it wins. This process's own devices queue, which is cheaper than racing."""
    for losses in count():
        with lock:
            began = time.monotonic()
            if won := attempt():
                return won
        # Writers that all tried again at once would all but one lose again.
        time.sleep(random.uniform(0, min(LONGEST_BACKOFF, (time.monotonic() - began) * 2 ** min(losses, 4))))
    raise AssertionError


def _files_at(place: str) -> Files:
    if place.startswith("s3://"):
        return Bucket(place)
    if place.replace(os.sep, "/").startswith("s3:/"):
        raise StoreError(
            "Give a store on S3 as text that starts with s3://. A Path drops one of the slashes."
        )
    if "://" in place or not place.strip():
        what = f"{place.partition('://')[0]}:// is" if place.strip() else "an empty name is"
        raise StoreError(f"A store is a folder on a disk or an s3:// address, and {what} neither.")
    return Disk(place)


def input_key(head: Head, name: str) -> str:
    """Named by content, so that two processes racing to create one store cannot mix their inputs."""
    return f"{INPUTS}/{name}-{head.manifest.inputs[name][-16:]}"
