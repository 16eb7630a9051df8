"""From what was asked for to a checked plan, before anything is started or written."""

import hashlib
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ...kernels import WorkloadError
from ...kernels.declaration.identity import code_in_format_1, code_in_format_2, code_of
from ...kernels.declaration.parameters import fields_of
from ...kernels.declaration.workload import Bound, Workload, bind
from ...kernels.errors import ResultError
from ...kernels.faults import CodeFault, FaultKind
from ...kernels.introspection.excerpts import sources
from ...kernels.language.totals import empty_parts
from ...kernels.loading.finding import BUILT_IN, Location, load
from ...kernels.loading.kept import KeptCode
from ...kernels.python.transforms.format_1 import ignored_in_format_1
from ...storage.commit import WRITERS
from ...storage.commit.base import Change, Writer
from ...storage.errors import Replaced, StoreError
from ...storage.reader import results_of
from ...storage.schema.entries import CREATED, KEPT_CODE, Finding
from ...storage.schema.head import FORMAT, Head, new_head
from ...storage.schema.lane_groups import step_begun_again
from ...storage.schema.manifest import Manifest
from ...storage.store import Store
from ..errors import BadInput
from . import findings, keeping
from .compatibility import changes, code_changes
from .defaults import defaults_of, recorded_defaults, refuse_edited_defaults
from .describe import VARIES, as_begun, check_room, describe, differences
from .inputs import read_input
from .patience import Patience
from .privacy import originals_of, refuse_credentials_in_params
from .program import refuse_changed_inputs
from .recipe import Recipe
from .reducer import UNTIL_WAS_TRUE, WorkloadReducer
from .request import Request, find_workload

# Loading a workload changes sys.path for a moment. A script with no main guard comes here again meanwhile.
_planning = threading.RLock()


@dataclass(frozen=True)
class Plan:
    request: Request
    store: Store
    location: Location
    bound: Bound
    manifest: Manifest
    reducer: WorkloadReducer
    faults: list[CodeFault]  # Those that show without compiling or running it.
    lifts_pause: bool  # Only one that was there when the run was asked for, and not a later one.
    reopens_at: int | None = None  # `until` ended the campaign after this much work, and is now false there.
    originals: dict[str, list[Path]] = field(default_factory=dict)  # The files of each input.
    defaults: dict[str, str] = field(default_factory=dict)  # The digests for the store to record.
    edit: str = ""  # If it has the store's kept code: why the workload itself would not do.

    def recipe(self) -> Recipe:
        """The first workers of a new campaign must do with the workload itself, as `resume` will have to."""
        kept = self.kept if isinstance(self.kept, KeptCode) and self.store.exists() else None
        return Recipe.of(self.location, self.bound, self.manifest, kept)

    @cached_property
    def kept(self) -> KeptCode | str | None:
        """A new copy of the code, or why there can be none. None if it needs none."""
        if self.location.kept or self.location.reference in BUILT_IN:
            return None
        with _planning:
            return keeping.try_to_keep(self.bound, self.manifest.code)

    def writer(self) -> Writer:
        return WRITERS[self.manifest.shape](self.store, self.reducer)

    def changes(self, head: Head) -> list[str]:
        """What going on would change in the campaign. Raises if the request does not allow that."""
        # A first run that got nowhere may be mended freely. But an edit must not reach, unseen, those of a study's
        # campaigns that happen to be waiting still.
        is_blank = head.done == head.checkpoints == 0 and CREATED not in head.event_counts
        accept_code = self._accepts_code(head) or is_blank
        reopens = self._reopens(head)
        if self.request.extend and head.reason and not reopens and self.manifest.axes != head.manifest.axes:
            remedy = "Name a new store."
            if head.reason.startswith(UNTIL_WAS_TRUE):
                remedy = "To go further, change `until` so that it is false there, and add --accept-code."
            raise BadInput(
                f"{self.store.path} cannot be extended, since it stopped early. {head.reason} {remedy}"
            )
        asked, extendable = self._comparable(head), self.bound.workload.extend
        if repr(head.manifest.origin) != repr(asked.origin):
            raise BadInput(f"Another process has made a fork at {self.store.path}. Run the command again.")
        found = changes(self.store.path, head.manifest, asked, extendable, self.request.extend, accept_code)
        return [*found, f"{head.reason} It no longer is, so the campaign goes on."] if reopens else found

    def _accepts_code(self, head: Head) -> bool:
        return self.request.options.accept_code and not (head.manifest.has_main and head.checkpoints)

    def _reopens(self, head: Head) -> bool:
        return bool(head.reason) and head.frontier == self.reopens_at

    def require_unchanged(self, head: Head) -> None:
        """Another run may have extended the campaign, or accepted other code, while this one was suspended."""
        with suppress(BadInput):
            if not changes(self.store.path, head.manifest, self.manifest, None, False, False):
                return
        raise Replaced(
            f"Another run has changed {self.store.path} since this one began. Run the command again."
        )

    def _comparable(self, head: Head) -> Manifest:
        """The manifest, with digests as the head's format has them. A run then gives the head the present ones."""
        stored = head.manifest.code
        if head.format == 1:
            return replace(self.manifest, code=self._code_in_format_1)
        if head.format == 2 and self.manifest.code != stored:
            varying = {name: VARIES for name in self._code_in_format_2 if stored.get(name) == VARIES}
            return replace(self.manifest, code=self._code_in_format_2 | varying)
        return self.manifest

    @cached_property
    def _code_in_format_2(self) -> dict[str, str]:
        held, bound = self.request.workload, self.bound
        if isinstance(held, Workload) and self.location.pickle:  # Its pickles held whole objects.
            bound = as_begun(bind(held, bound.given_params, bound.given_inputs), self.manifest)
        return code_in_format_2(bound)

    @cached_property
    def _code_in_format_1(self) -> dict[str, str]:
        return code_in_format_1(self.bound)

    def first_head(self) -> Head:
        parts = empty_parts(self.bound.totals)
        return new_head(self.manifest, f"slicewise {version('slicewise')}", parts, self.reducer.values(parts))

    def check_room(self, head: Head | None) -> None:
        if not head or head.manifest.extent != self.manifest.extent:
            asked = replace(head or self.first_head(), manifest=self.manifest)
            check_room(self.store, asked, is_new=not head)

    def amended(self, head: Head) -> Head:
        changed, head = self.changes(head), head.with_old_findings()
        # A launch that failed, or that cannot go on here, is given up in the same way as one of other code.
        if code_changes(head.manifest, self._comparable(head)) or (head.failure and self._accepts_code(head)):
            head = step_begun_again(head)
        for change in changed:
            head = head.noting("change", change)
        if self._reopens(head):
            head = replace(head, reason="").unpublished()
        if head.manifest.extent != self.manifest.extent:
            head = head.unpublished()
        if head.manifest.total < self.manifest.total and head.manifest.total % self.bound.granule:
            head = replace(head, cuts=(*head.cuts, head.manifest.total))
        if self.request.options.accept_code or head.done == 0:
            head = replace(head, known_pieces={})
        if self.edit and not head.runs_kept_code:
            said = "The workload differs, so the campaign goes on with the copy of its code in the store."
            head = head.noting(KEPT_CODE, f"{said}\n{self.edit}")
        head, paused = replace(head, runs_kept_code=bool(self.edit)), head.paused and not self.lifts_pause
        return replace(head, format=FORMAT, manifest=self.manifest, failure=None, horizon=0, paused=paused)

    def relabelled(self, head: Head) -> Head:
        """Dimensions and coordinates are no part of a campaign's identity, so they may have been edited."""
        if (head.manifest.dims, head.manifest.coords) == (self.manifest.dims, self.manifest.coords):
            return head
        manifest = replace(head.manifest, dims=self.manifest.dims, coords=self.manifest.coords)
        return replace(head, manifest=manifest) if head.format == FORMAT else self.amended(head)

    def admitting(self, faults: Iterable[CodeFault], head: Head | None) -> Change:
        """Raises unless the campaign may go on with these and its own. Gives the change that records them."""
        found = [] if self.request.is_replay else [*self.faults, *faults]
        findings.refuse(found, self.bound, head)
        carried = [
            *found,
            *(_doubts_of_format_1(self.bound) if head and head.format == 1 and head.done else ()),
        ]
        if head:
            findings.announce(carried, self.bound, head)
        return lambda now: findings.carrying(now, carried)

    def refuse_known_faults(self, head: Head | None) -> None:
        """Those that need no compiler and no sample."""
        if not self.request.is_replay:
            findings.refuse(self.faults, self.bound, head)
            self.refuse_unmended(head)

    def refuse_unmended(self, head: Head | None) -> None:
        """A fault that stopped the campaign still counts, since a new sample may miss it."""
        if not (head and head.failure and head.done) or all(map(self.bound.allows, head.failure.kinds)):
            return
        if (head.manifest.code, head.manifest.version) == (self.manifest.code, self.manifest.version):
            raise WorkloadError(
                f"{self.store.path} was stopped by a fault that is still there.\n{head.failure.message}"
            )

    def describe(self, indices: range, several: str) -> str:
        """The items or steps as the user knows them, and not by their indices."""
        first, last = self.bound.label(indices.start), self.bound.label(indices.stop - 1)
        noun = self.bound.shape.index_name
        return f"{noun} {first}" if first == last else f"{several}the {noun}s {first} to {last}"

    def create_store(self, head: Head) -> None:
        """If another process gets there first, its campaign stands."""
        if self.location.pickle:  # Before the head, which refers to it.
            self.store.files.make_root()
            self.store.write_workload(self.location.pickle)
        self.store.create(head, self.bound.given_inputs, self.originals)
        self.store.publish()

    def complete_store(self, head: Head) -> None:
        """Write whatever is missing of the folders, the inputs and the workload's code."""
        self.store.make_folders(head)
        self.store.write_inputs(head, self.bound.given_inputs, self.originals)
        if self.location.pickle:
            self.store.write_workload(self.location.pickle)
        self.store.write_defaults(self.defaults)
        if self.kept and head.manifest.code == self.manifest.code:
            self.store.write_kept_code(keeping.for_store(self.kept))
        label = hashlib.sha256(repr(sorted(self.manifest.code.items())).encode()).hexdigest()[:8]
        for n, (file, text) in enumerate(sources(*self.bound.functions, self.bound.workload.until).items()):
            self.store.keep_source(f"{label}-{n}-{file.name}", text, [file])
        for name, text in self.bound.other_sources().items():
            self.store.keep_source(f"{label}-{name}", text, [])


def make_plan(request: Request, will_write: bool = False) -> Plan:
    """Raises if the request is wrong, or is for another campaign, or if there would be nowhere to write its work."""
    with _planning:
        store = Store(request.store)
        head = store.read() if (store if request.names_workload else store.require()).exists() else None
        find = partial(find_workload, request, store, head)
        if request.is_scheduled:  # Nobody is there to see that it hangs.
            find = partial(Patience(request.options).call, "The import of the workload", find)
        try:
            plan = _plan(request, store, head, *find())
        except (WorkloadError, BadInput) as refusal:
            if not (head and request.may_use_kept_code) or head.manifest.reference in BUILT_IN:
                raise
            plan = _plan_with_kept_code(request, store, head, refusal)
        if head and not request.only_resumes:
            refuse_changed_inputs(store, head)
        if will_write and (not head or plan.changes(head) or not head.finished):
            store.check_writable()
            plan.check_room(head)
            # The copy is made now, since the run may wait hours for a device, and the files be edited meanwhile.
            if plan.kept and request.is_scheduled:
                keeping.warn_if_not_kept(store, plan.kept)
        return plan


def _plan_with_kept_code(request: Request, store: Store, head: Head, refusal: Exception) -> Plan:
    manifest = head.manifest
    try:
        location = Location(manifest.reference, manifest.folder, kept=keeping.read_kept_code(store, head))
        plan = _plan(request, store, head, location, load(location))
        if changed := differences(manifest, plan.manifest):
            raise WorkloadError(f"It differs from the campaign in: {', '.join(changed)}.")
    except (WorkloadError, BadInput, StoreError) as error:
        message = f"{refusal}\nThe campaign cannot go on with a copy of its code. {error}"
        raise type(refusal)(message) from None
    return replace(plan, edit=str(refusal))


def _plan(request: Request, store: Store, head: Head | None, location: Location, workload: Workload) -> Plan:
    fields, stored = fields_of(workload.params), head.manifest.inputs if head else {}
    inputs = {
        n: read_input(n, given, fields.get(n), stored.get(n, "")) for n, given in request.inputs.items()
    }
    params, defaults = request.params or {}, defaults_of(workload.params)
    if request.command_line:
        params = workload._params_of(request.command_line) | dict(params)
    if head:
        defaults = _checked_defaults(request, store, head, workload.params)
        inputs |= {
            name: store.read_input(head, name) for name in stored if name in fields and name not in inputs
        }
        if request.params is None or not request.names_workload or request.keeps_params:
            kept = head.manifest.params | head.manifest.given
            params = {n: value for n, value in kept.items() if n in fields} | dict(params)
    bound = bind(workload, params, inputs)
    if head:
        bound = as_begun(bound, head.manifest)
    elif not request.is_replay:
        refuse_credentials_in_params(bound.params | bound.given_params)
    code, faults = identify(location, bound)
    lifts_pause = bool(head and head.paused) and not (request.take_over or request.is_scheduled)
    manifest = describe(location, bound, code).forked_at(head.manifest.origin if head else None)
    reducer = WorkloadReducer(bound, Patience(request.options), asks_until=not request.is_replay)
    plan = Plan(request, store, location, bound, manifest, reducer, [*faults, *bound.faults], lifts_pause)
    originals = {name: originals_of(given) for name, given in request.inputs.items()}
    plan = replace(plan, originals=originals, defaults=defaults)
    if (
        head
        and head.reason.startswith(UNTIL_WAS_TRUE)
        and request.options.accept_code
        and not request.is_replay
    ):
        plan = _with_until_asked_again(plan, head)
    if head:
        plan.changes(head)  # For its refusals.
    return plan


def _with_until_asked_again(plan: Plan, head: Head) -> Plan:
    """Whether or not its digest has changed, since under a `version` that does not count."""
    reopening = replace(plan, reopens_at=head.frontier)
    reopening.changes(head)  # First, so that `until` is shown only results of the kind that it expects.
    going_on = replace(head, manifest=plan.manifest, reason="")
    going_on = replace(going_on, summary=plan.reducer.summary(results_of(plan.store, going_on)))
    try:
        count = head.lane_progress.goal or head.frontier
        return plan if plan.reducer.verdict(results_of(plan.store, going_on), count) else reopening
    except ResultError as error:
        raise WorkloadError(str(error)) from None


def bind_alone(
    workload: str, params: Mapping[str, object], inputs: Mapping[str, Any]
) -> tuple[Location, Bound]:
    """For the commands that need no store."""
    location = Location.of(workload)
    loaded = load(location)
    arrays = {
        name: read_input(name, given, fields_of(loaded.params).get(name)) for name, given in inputs.items()
    }
    return location, bind(loaded, params, arrays)


def identify(location: Location, bound: Bound) -> tuple[dict[str, str], list[CodeFault]]:
    """The digests of the workload's code, and a fault for each thing in it whose changes would go unnoticed."""
    code = code_of(bound)
    if location.kept:
        return location.kept.standing_for(code.digests), []
    if code.mutable:  # Such an object may hold the time, say, which cannot be told from an edit.
        again = code_of(bind(load(location), bound.given_params, bound.given_inputs)).digests
        for name in sorted(name for name in code.mutable if again.get(name) != code.digests[name]):
            code.digests[name] = VARIES
            code.unknown[name] = "something that is different each time that the workload is loaded"
    remedy = "Give the workload a `version`, and raise that whenever its results change."
    faults = [
        CodeFault(
            FaultKind.UNHASHABLE_CODE,
            f"A change to {name} would go unnoticed, since it is or uses {what}. {remedy}",
        )
        for name, what in code.unknown.items()
    ]
    return code.digests, faults if bound.workload.version is None else []


def _checked_defaults(request: Request, store: Store, head: Head, params: type) -> dict[str, str]:
    """Raises if the request would get old results for an edited default. Gives the store's record from now on."""
    recorded = recorded_defaults(store, params)
    if request.only_resumes:
        return recorded
    unstated = {*head.manifest.inputs, *(head.manifest.params if request.params is None else ())}
    refuse_edited_defaults(store, head.manifest, params, recorded, unstated - request.inputs.keys())
    return defaults_of(params)


def _doubts_of_format_1(bound: Bound) -> list[Finding]:
    return [
        Finding(
            "changed meaning",
            f"The Slicewise that began this campaign ignored {what}, so its finished work may differ from what is "
            "computed now. If that matters, start again in a new store.",
        )
        for what in dict.fromkeys([*ignored_in_format_1(*bound.functions), *bound.ignored_in_format_1])
    ]
