"""From what was asked for to a checked plan, before anything is started or written."""

import hashlib
import os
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
from ...storage.commit import WRITERS
from ...storage.commit.base import Writer
from ...storage.schema.head import Head, new_head
from ...storage.schema.manifest import Manifest
from ...storage.store import Store
from ..errors import BadInput
from ..options import Options
from .compatibility import changes
from .describe import check_room, describe
from .inputs import read_input
from .reducer import WorkloadReducer


@dataclass(frozen=True)
class Request:
    """`params` of None resumes with those in the store, and a `workload` of None from where it last was."""

    workload: str | os.PathLike[str] | Workload | None
    store: str | os.PathLike[str]
    params: Mapping[str, object] | None = None
    inputs: Mapping[str, Any] = field(default_factory=dict)
    extend: bool = False
    options: Options = field(default_factory=Options)
    is_scheduled: bool = False  # Its options were fixed long ago, so `slicewise set` overrides them.
    take_over: bool = False  # Once ready to compute, take the devices over from a process that has them.


@dataclass(frozen=True)
class Plan:
    request: Request
    store: Store
    location: Location
    bound: Bound
    manifest: Manifest
    reducer: WorkloadReducer
    lifts_pause: bool  # Only one that was there when the run was asked for, and not a later one.

    def writer(self) -> Writer:
        return WRITERS[self.manifest.shape](self.store, self.reducer)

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

    def first_head(self) -> Head:
        parts = empty_parts(self.bound.totals)
        return new_head(self.manifest, f"slicewise {version('slicewise')}", parts, self.reducer.values(parts))

    def amended(self, head: Head) -> Head:
        for change in self.changes(head):
            head = head.noting("change", change)
        if head.manifest.extent != self.manifest.extent:
            head = head.unpublished()
        return replace(
            head, manifest=self.manifest, failure=None, horizon=0, paused=head.paused and not self.lifts_pause
        )

    def describe(self, indices: range, several: str) -> str:
        """The items or steps as the user knows them, and not by their indices."""
        first, last = self.bound.label(indices.start), self.bound.label(indices.stop - 1)
        noun = self.bound.shape.index_name
        return f"{noun} {first}" if first == last else f"{several}the {noun}s {first} to {last}"

    def keep_sources(self) -> None:
        label = hashlib.sha256(repr(sorted(self.manifest.code.items())).encode()).hexdigest()[:8]
        self.store.keep_sources(label, sources(*self.bound.functions, self.bound.workload.until))


def make_plan(request: Request, will_write: bool = False) -> Plan:
    """Raises if the request is wrong, or is for another campaign, or if there would be nowhere to write its work."""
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
    lifts_pause = bool(head and head.paused) and not request.take_over
    plan = Plan(
        request, store, location, bound, describe(location, bound), WorkloadReducer(bound), lifts_pause
    )
    has_work = not head or plan.changes(head) or not head.finished
    if will_write and has_work:
        store.check_writable()
        check_room(store, plan.manifest, head)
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
