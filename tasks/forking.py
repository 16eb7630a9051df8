"""Makes a new campaign from the last checkpoint of another, which it only reads."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..kernels.declaration.parameters import differs, instantiate
from ..kernels.declaration.workload import Bound
from ..kernels.errors import WorkloadError
from ..kernels.faults import CodeFault, FaultKind
from ..storage import Damaged, StoreError, origin
from ..storage.commit.base import Change
from ..storage.errors import Replaced
from ..storage.schema import lane_groups
from ..storage.schema.entries import CREATED, LaneGroup
from ..storage.schema.head import Head
from ..storage.schema.manifest import Origin
from ..storage.store import Store
from .creation import faults_of
from .errors import BadInput
from .planning import findings
from .planning.compatibility import state_changes
from .planning.describe import as_begun, describe
from .planning.plan import Plan, make_plan
from .planning.request import Request

ATTEMPTS = 8


def fork_campaign(source: str | os.PathLike[str], request: Request) -> None:
    """`request` names the new store, and only those parameters and inputs that are to differ."""
    old, new = Store(source).require(), Store(request.store)
    _checkpoint(old, old.read())
    _refuse_taken(old, new)
    # Some digests of the code depend on the parameters, so it is compared under the old ones.
    before = make_plan(Request(request.workload, source, options=request.options, is_replay=True))
    before.refuse_unmended(old.read())
    params = before.bound.given_params | dict(request.params or {})
    inputs = before.bound.given_inputs | dict(request.inputs)
    plan = make_plan(replace(request, workload=before.location, params=params, inputs=inputs))
    bound = as_begun(plan.bound, before.manifest)
    plan = replace(plan, bound=bound, manifest=describe(plan.location, bound, plan.manifest.code))
    new.check_writable()
    _at_checkpoint(plan, old, old.read()).check_room(None)
    _refuse_moved_variables(old, before.bound, plan.bound)
    kept = [
        *_kept_values(before.bound, plan.bound),
        *_filled_in(before.bound, plan.bound, request.params or {}),
    ]
    findings.refuse(kept, plan.bound, None)  # Without waiting for the compiler.
    head = _with_copied_state(plan, old, plan.admitting([*kept, *faults_of(plan)], None))
    head = findings.carrying(head, old.read().findings)  # They hold of the state that it begins with.
    for change in before.changes(old.read()):
        head = head.noting("change", change)
    plan.create_store(head)
    if new.read().id != head.id:
        origin.discard(new.files, head)
        raise Replaced(f"Another process has made a campaign at {new.path} meanwhile. Name a new store.")
    origin.discard_others(new.files, head)
    plan.complete_store(head)


def _refuse_taken(old: Store, new: Store) -> None:
    if new.exists():
        raise StoreError(
            f"{new.path} holds a campaign already, and a fork overwrites none. Name a new store."
        )
    if str(new.path).replace(os.sep, "/").startswith(f"{str(old.path).replace(os.sep, '/')}/"):
        raise StoreError(
            f"{new.path} is inside the campaign that it would be a fork of. Name a store beside it."
        )


def _refuse_moved_variables(old: Store, before: Bound, after: Bound) -> None:
    """The variables of a user's kernel are state too, and `defines` may give them other sizes."""
    was, now = _variables(before), _variables(after)
    if moved := sorted({name for k, name in was if now.get((k, name)) != was[k, name]}):
        raise BadInput(
            f"A fork takes the variables of the kernels of {old.path} as they are, and this one would resize or move "
            f"{', '.join(moved)}. Change only parameters that leave those alone, or start a new campaign."
        )


def _variables(bound: Bound) -> dict[tuple[int, str], tuple[int | None, int]]:
    """By pass and name, the address and the size of each that may change. A constant has no address."""
    found: dict[tuple[int, str], tuple[int | None, int]] = {}
    for k, kernel in bound.shape.compile_kernels(None, replace(bound, will_run=False)).items():
        if not hasattr(kernel, "pausable"):  # It is Numba's, and has none.
            continue
        module, named = kernel.pausable.variables, kernel.signature.variables.values()
        found |= {(k, one.name): (None, one.type.nbytes) for one in named if one.is_constant}
        if not kernel.is_launched:  # A host step may have set any.
            found |= {(k, name): (None, size) for name, size in kernel.constants.items()}
        for name, (offset, size) in module.places.items():
            # The others are the compiler's strings, and our own answers about types.
            if not name.startswith(("$", "__")) and "slicewise" not in name:
                found[k, name] = module.address + offset, size
    return found


def _kept_values(before: Bound, after: Bound) -> list[CodeFault]:
    old, new = (one.params | one.derived | one.inputs for one in (before, after))
    return [
        CodeFault(
            FaultKind.OLD_PARAMETER,
            f"{'A lambda' if reader == '<lambda>' else f'`{reader}`'} reads p.{name} at the start, and a fork does not "
            "start again. So whatever it computed from the old value would stay in the state. Read the parameter in "
            "each step that uses it, or start a new campaign.",
        )
        for name, reader in sorted(after.read_at_start().items())
        if name in old and name in new and differs(old[name], new[name])
    ]


def _filled_in(before: Bound, after: Bound, given: Collection[str]) -> list[CodeFault]:
    """A fork is given the values that `__post_init__` chose for the old campaign, as if the user had."""

    def chosen(bound: Bound, name: str) -> Any:
        others = {other: value for other, value in bound.given_params.items() if other != name}
        with suppress(WorkloadError):  # It has no default.
            return instantiate(bound.workload.params, others, bound.given_inputs).values[name]

    return [
        CodeFault(
            FaultKind.OLD_PARAMETER,
            f"`__post_init__` made {name}={value} from the old parameters, and would make it {wanted} from the new "
            f"ones. Give it too, with -p {name}=VALUE.",
        )
        for name, value in before.params.items()
        if name not in given and not differs(value, chosen(before, name))
        if differs(value, wanted := chosen(after, name))
    ]


def _checkpoint(old: Store, head: Head) -> LaneGroup:
    """All the lanes, and the step at which their state is saved."""
    progress = head.lane_progress
    if head.manifest.has_main:
        raise BadInput(f"{old.path} is a whole program, whose files a fork could not share.")
    if not head.manifest.extent.state:
        raise BadInput(
            f"{old.path} is a sweep, whose items carry no state to fork from. Run its workload in a new store."
        )
    group, steps = progress.groups[0], {one.step for one in progress.groups}
    if len(steps) > 1:
        raise BadInput(
            f"The lanes of {old.path} have taken from {min(steps):,} to {max(steps):,} steps, and a fork takes them "
            "all at one step. Fork it when it is done."
        )
    if not group.step:
        raise BadInput(f"{old.path} has no checkpoint after a whole step yet. Run it first.")
    if lane_groups.unsaved(progress, group):
        raise BadInput(
            f"{old.path} has lost the state of its last checkpoint. Resume it to compute that again."
        )
    if progress.finished_lanes == group.lanes.size:
        raise BadInput(f"All the lanes of {old.path} have finished, so a fork would have nothing to do.")
    return group


def _at_checkpoint(plan: Plan, old: Store, head: Head) -> Plan:
    """The plan of a fork from this head of the old campaign."""
    step, extent = _checkpoint(old, head).step, plan.manifest.extent
    if changed := state_changes(head.manifest, plan.manifest):
        raise BadInput(
            f"A fork takes the state of {old.path} as it is, and this one would change {changed}. Change only "
            "parameters that leave its shapes alone, or start a new campaign."
        )
    if extent.steps <= step:
        name = plan.bound.workload.extend or "NAME"
        raise BadInput(
            f"{old.path} has taken {step:,} steps, and the fork would end after {extent.steps:,}. Steps count from "
            f"the start of the old campaign, so give it more with -p {name}=VALUE."
        )
    finished_lanes = head.lane_progress.finished_lanes
    start = Origin(str(old.path), head.campaign, step, head.manifest.params, finished_lanes)
    return replace(plan, manifest=plan.manifest.forked_at(start))


def _with_copied_state(plan: Plan, old: Store, checked: Change) -> Head:
    """The fork's first head. A campaign that runs keeps each state for two checkpoints, so this may try again."""
    for _ in range(ATTEMPTS):
        now = old.read()
        head, group = checked(_at_checkpoint(plan, old, now).first_head()), _checkpoint(old, now)
        saves = list(dict(lane_groups.sources(now.lane_progress.saves, group)))
        try:
            head = origin.begun_from(old.files, saves, plan.store.files, head)
            return head.noting(CREATED, f"Forked from {old.path} after {group.step:,} steps.")
        except BaseException as error:
            origin.discard(plan.store.files, head)
            if not isinstance(error, Damaged) or old.read().lane_progress.saves == now.lane_progress.saves:
                raise
    raise StoreError(f"{old.path} moves on faster than its state can be copied. Pause it, and fork again.")
