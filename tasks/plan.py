"""From what was asked for to a checked plan, before anything is started or written."""

import hashlib
import os
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernels import Sweep, WorkloadError
from ..kernels.fingerprint import array_digest, fingerprint, sources
from ..kernels.items import length
from ..kernels.loading import Location, load
from ..kernels.parameters import fields_of
from ..kernels.sweep import BoundSweep, bind
from ..kernels.totals import empty_parts
from ..storage.head import Head, Manifest
from ..storage.store import Store
from .errors import BadInput
from .identity import changes
from .messages import Setup
from .options import Options
from .reducer import SweepReducer


@dataclass(frozen=True)
class Request:
    """`params` of None resumes with those in the store, and a `workload` of None from where it last was."""

    workload: str | os.PathLike[str] | Sweep | None
    store: str | os.PathLike[str]
    params: Mapping[str, object] | None = None
    inputs: Mapping[str, Any] = field(default_factory=dict)
    extend: bool = False
    options: Options = field(default_factory=Options)
    relieve: bool = False  # Once ready to compute, take the devices over from a process that has them.


@dataclass(frozen=True)
class Plan:
    request: Request
    store: Store
    location: Location
    bound: BoundSweep
    manifest: Manifest
    reducer: SweepReducer

    def setup(self) -> Setup:
        return Setup(self.location, self.bound.params, self.bound.inputs, self.manifest.code, list(sys.path))

    def changes(self, head: Head) -> list[str]:
        """What going on would change in the campaign. Raises if the request does not allow that."""
        accept_code = self.request.options.accept_code or head.done == 0
        return changes(
            self.store.path,
            head.manifest,
            self.manifest,
            self.bound.sweep.extend,
            self.request.extend,
            accept_code,
        )

    def first_head(self) -> Head:
        parts = empty_parts(self.bound.totals)
        created_by = f"slicewise {version('slicewise')}"
        return Head(self.manifest, time.time(), created_by, 0, parts, self.reducer.values(parts))

    def amended(self, head: Head) -> Head:
        for change in self.changes(head):
            head = head.noting("change", change)
        return replace(
            head, manifest=self.manifest, failure=None, paused=head.paused and self.request.relieve
        )

    def describe(self, indices: range, several: str) -> str:
        """The items as the user knows them, and not by their indices."""
        first, last = self.bound.items[indices.start], self.bound.items[indices.stop - 1]
        return f"item {first}" if first == last else f"{several}the items {first} to {last}"

    def keep_sources(self) -> None:
        label = hashlib.sha256(repr(sorted(self.manifest.code.items())).encode()).hexdigest()[:8]
        self.store.keep_sources(label, sources(self.bound.sweep.visit))


def make_plan(request: Request) -> Plan:
    store = Store(request.store)
    head = store.read() if (store.require() if request.workload is None else store).exists() else None
    location, sweep = _find(request, head)
    inputs = {name: _read_input(name, given) for name, given in request.inputs.items()}
    params = request.params or {}
    if head:
        fields = fields_of(sweep.params)
        wanted = [name for name in head.manifest.inputs if name in fields and name not in inputs]
        inputs |= {name: store.read_input(head, name) for name in wanted}
        if request.params is None:
            params = {name: value for name, value in head.manifest.params.items() if name in fields}
    bound = bind(sweep, params, inputs)
    plan = Plan(request, store, location, bound, _manifest(location, bound), SweepReducer(bound))
    if not head or plan.changes(head) or not head.finished:
        store.check_writable()
    return plan


def _find(request: Request, head: Head | None) -> tuple[Location, Sweep]:
    if request.workload is not None:
        location = Location.of(request.workload)
        return location, load(location)
    assert head
    location = Location(head.manifest.reference, head.manifest.folder)
    try:
        return location, load(location)
    except WorkloadError as error:
        raise WorkloadError(f"{error}\nIf the workload has moved, say where it is with --workload.") from None


def _read_input(name: str, given: Any) -> NDArray[Any]:
    if not isinstance(given, str | os.PathLike):
        return np.array(given)  # A copy: the caller may go on to change theirs.
    path = Path(given).expanduser()
    try:
        if path.is_dir():
            import zarr

            return np.asarray(zarr.open_array(path, mode="r")[...])
        return np.array(np.lib.format.open_memmap(path, mode="r"))
    except OSError as error:
        raise BadInput(
            f"--input {name}={given} cannot be read: {error.strerror or 'it is not a Zarr array'}."
        ) from None
    except Exception as error:
        raise BadInput(
            f"--input {name}={given} is not a whole .npy file of numbers, nor a Zarr array ({error}). "
            "Write one with np.save."
        ) from None


def _manifest(location: Location, bound: BoundSweep) -> Manifest:
    sweep = bound.sweep
    return Manifest(
        workload=location.name,
        reference=location.reference,
        folder=location.folder,
        params=bound.params,
        inputs={name: array_digest(array) for name, array in bound.inputs.items()},
        version=None if sweep.version is None else str(sweep.version),
        code=fingerprint(sweep.visit),
        axes=[(axis.start, axis.step, length(axis)) for axis in bound.items.axes],
        total=bound.items.count,
        totals={name: repr(total) for name, total in bound.totals.items()},
        columns={name: dtype.name for name, dtype in bound.columns.items()},
    )
