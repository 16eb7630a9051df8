"""From what was asked for to a checked plan, before anything is started or written."""

import hashlib
import os
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any

from ...kernels import WorkloadError
from ...kernels.declaration.parameters import fields_of
from ...kernels.declaration.workload import Bound, Workload, bind
from ...kernels.language.totals import empty_parts
from ...kernels.loading import Location, load
from ...kernels.source.fingerprint import sources
from ...storage.commit.stepped import SteppedWriter
from ...storage.commit.sweep import Writer
from ...storage.schema.head import Carried, Group, Head, Span
from ...storage.schema.manifest import Manifest
from ...storage.store import Store
from ..errors import BadInput
from ..options import Options
from ..workers.messages import Setup
from .compatibility import changes
from .describe import check_room, describe
from .inputs import read_input
from .reducer import Reducer


@dataclass(frozen=True)
class Request:
    """`params` of None resumes with those in the store, and a `workload` of None from where it last was."""

    workload: str | os.PathLike[str] | Workload | None
    store: str | os.PathLike[str]
    params: Mapping[str, object] | None = None
    inputs: Mapping[str, Any] = field(default_factory=dict)
    extend: bool = False
    options: Options = field(default_factory=Options)
    is_scheduled: bool = (
        False  # Its options were fixed long ago, so whatever `slicewise set` stored overrides them.
    )
    relieve: bool = False  # Once ready to compute, take the devices over from a process that has them.


@dataclass(frozen=True)
class Plan:
    request: Request
    store: Store
    location: Location
    bound: Bound
    manifest: Manifest
    reducer: Reducer
    lifts_pause: bool  # Only one that was there when the run was asked for, and not a later one.

    def setup(self) -> Setup:
        bound, has_check = self.bound, getattr(self.bound.workload, "check", None) is not None
        return Setup(
            self.location,
            bound.params,
            bound.inputs,
            self.manifest,
            str(self.store.path),
            has_check,
            list(sys.path),
        )

    def writer(self) -> Writer | SteppedWriter:
        return (SteppedWriter if self.manifest.stepping else Writer)(self.store, self.reducer)

    def changes(self, head: Head) -> list[str]:
        """What going on would change in the campaign. Raises if the request does not allow that."""
        accept_code = self.request.options.accept_code or head.done == head.checkpoints == 0
        if self.request.extend and head.reason and self.manifest.axes != head.manifest.axes:
            raise BadInput(
                f"{self.store.path} cannot be extended, since it stopped early. {head.reason} Name a new store."
            )
        return changes(
            self.store.path,
            head.manifest,
            self.manifest,
            self.bound.workload.extend,
            self.request.extend,
            accept_code,
        )

    def check_writable(self) -> None:
        """Unless there is nothing to write."""
        head = self.store.read() if self.store.exists() else None
        if not head or self.changes(head) or not head.finished:
            self.store.check_writable()
            check_room(self.store, self.manifest, head)

    def first_head(self) -> Head:
        parts = empty_parts(self.bound.totals)
        created_by = f"slicewise {version('slicewise')}"
        stepping, goal = self.manifest.stepping, self.manifest.until_every and self.manifest.next_count(0)
        carried = Carried((Group(Span(0, stepping.lanes), 0),), goal=goal) if stepping else None
        return Head(
            self.manifest, time.time(), created_by, 0, parts, self.reducer.values(parts), carried=carried
        )

    def amended(self, head: Head) -> Head:
        for change in self.changes(head):
            head = head.noting("change", change)
        if head.carried and head.manifest.stepping != self.manifest.stepping:
            head = replace(head, carried=replace(head.carried, is_published=False))
        return replace(
            head, manifest=self.manifest, failure=None, horizon=0, paused=head.paused and not self.lifts_pause
        )

    def describe(self, indices: range, several: str) -> str:
        """The items or steps as the user knows them, and not by their indices."""
        first, last, noun = indices.start, indices.stop - 1, "step"
        if not self.manifest.stepping:
            first, last, noun = self.bound.items[first], self.bound.items[last], "item"
        return f"{noun} {first}" if first == last else f"{several}the {noun}s {first} to {last}"

    def keep_sources(self) -> None:
        label = hashlib.sha256(repr(sorted(self.manifest.code.items())).encode()).hexdigest()[:8]
        self.store.keep_sources(label, sources(*self.bound.functions, self.bound.workload.until))


def make_plan(request: Request) -> Plan:
    store = Store(request.store)
    head = store.read() if (store.require() if request.workload is None else store).exists() else None
    location, workload = _find(request, head)
    inputs = {name: read_input(name, given) for name, given in request.inputs.items()}
    params = request.params or {}
    if head:
        fields = fields_of(workload.params)
        wanted = [name for name in head.manifest.inputs if name in fields and name not in inputs]
        inputs |= {name: store.read_input(head, name) for name in wanted}
        if request.params is None:
            params = {name: value for name, value in head.manifest.params.items() if name in fields}
    bound = bind(workload, params, inputs)
    lifts_pause = bool(head and head.paused) and not request.relieve
    plan = Plan(request, store, location, bound, describe(location, bound), Reducer(bound), lifts_pause)
    if head:
        plan.changes(head)
    return plan


def _find(request: Request, head: Head | None) -> tuple[Location, Workload]:
    if request.workload is not None:
        location = Location.of(request.workload)
        return location, load(location)
    assert head
    location = Location(head.manifest.reference, head.manifest.folder)
    try:
        return location, load(location)
    except WorkloadError as error:
        raise WorkloadError(f"{error}\nIf the workload has moved, say where it is with --workload.") from None
