"""Whether a request is for the campaign that a store holds."""

from collections.abc import Mapping
from typing import Any

from ...kernels.declaration.identity import APPLIED_TWICE, FILE
from ...storage.files.base import Address
from ...storage.schema.manifest import Manifest
from ..errors import BadInput

NEW_STORE = "name a new store"


def changes(
    store: Address, stored: Manifest, asked: Manifest, extendable: str | None, extend: bool, accept_code: bool
) -> list[str]:
    """What would change in the campaign, for its history. Raises `BadInput` for what may not."""
    holds, found = f"{store} holds {stored.workload}", []
    same_outputs = (
        list(stored.columns.items()) == list(asked.columns.items()) and stored.totals == asked.totals
    )
    same_outputs = same_outputs and _structure(stored) == _structure(asked)
    if stored.workload != asked.workload and not (
        same_outputs and stored.params.keys() == asked.params.keys()
    ):
        raise BadInput(f"{holds}, but you asked for {asked.workload}. To run that, {NEW_STORE}.")
    if extend and extendable is None:
        raise BadInput(f"{asked.workload} names no parameter that --extend could raise.")

    if differing := _differing(stored.params, asked.params):
        before, after = (_assignments(manifest.params, differing) for manifest in (stored, asked))
        is_longer = differing == [extendable] and _only_appends(stored, asked) and same_outputs
        is_longer = is_longer and int(asked.params[differing[0]]) > int(stored.params[differing[0]])
        if not (is_longer and extend):
            remedy = (
                "Add --extend to continue it" if is_longer else "Give the same values, use `slicewise resume`"
            )
            if extend and differing == [extendable] and not is_longer:
                remedy = "--extend can only add items or steps at the end, so give the same values"
            may_fork = stored.extent.state and not is_longer and not state_changes(stored, asked)
            hint = " To go on from its state with other values, use `slicewise fork`." if may_fork else ""
            raise BadInput(
                f"{holds} with {before}, but you asked for {after}. {remedy}, or {NEW_STORE}.{hint}"
            )
        _refuse_broken_round(stored)
        found.append(f"Extended from {before} to {after}.")
    elif stored.axes != asked.axes:
        extent = "`steps` or `lanes`" if stored.extent.state else "`items`"
        raise BadInput(f"{holds}, whose {extent} have changed since. Restore them, or {NEW_STORE}.")

    if differing := _differing(stored.inputs, asked.inputs):
        name = differing[0]
        raise BadInput(
            f"{holds} with another input {name}: {stored.inputs.get(name, 'none')}, and not "
            f"{asked.inputs.get(name, 'none')}. Leave --input out to use the stored one, or {NEW_STORE}."
        )
    if not same_outputs:
        differing = _differing(stored.totals, asked.totals) + _differing(stored.columns, asked.columns)
        differing += _differing(_structure(stored), _structure(asked))
        what = ", ".join(differing) or "the order of the columns"
        raise BadInput(f"{holds}, whose declaration has changed since: {what}. Restore it, or {NEW_STORE}.")

    if what := code_changes(stored, asked):
        if not accept_code and stored.has_main:
            raise BadInput(
                f"{holds}, whose code has changed since: {what}. Its checkpoint holds the program as it was, and "
                f"cannot take another. Go on with `slicewise resume --workload stored`, or {NEW_STORE}."
            )
        if not accept_code:
            raise BadInput(
                f"{holds}, whose code has changed since: {what}. If the finished work is still right, add "
                f"--accept-code. Otherwise restore the code, or {NEW_STORE}."
            )
        found.append(f"Accepted changed code: {what}.")
    return found


def _structure(manifest: Manifest) -> dict[str, Any]:
    """What may never change about the work or its state, by name."""
    extent = manifest.extent
    return {
        "its shape": manifest.shape,
        "`until_every`": manifest.until_every,
        "its axes": list(manifest.coordinates.items()),
        "`round`": extent.round,
        "`steps`": (extent.open_ended, extent.expected),
        **{f"yield {number}": place for number, place in enumerate(extent.yields, start=1)},
        "its frames": (extent.frames, extent.frame_every),
        "whether it has kernel passes": extent.has_kernel_passes,
        **extent.state,
        **{f"the type of {name}": described for name, described in extent.element_types},
    }


def state_changes(stored: Manifest, asked: Manifest) -> str:
    """Why one campaign could not take up the state of another, or nothing if it could."""
    before, after = _layout(stored), _layout(asked)
    return "; ".join(
        f"{name} from {before.get(name, 'none')} to {after.get(name, 'none')}"
        for name in _differing(before, after)
    )


def _layout(manifest: Manifest) -> dict[str, Any]:
    extent = manifest.extent
    return {
        "the kind of workload": f"{manifest.shape}{' with kernel passes' if extent.has_kernel_passes else ''}",
        "`lanes`": extent.lanes,
        **{f"yield {number}": place for number, place in enumerate(extent.yields, start=1)},
        **{name: f"{dtype}{list(shape)}" for name, (dtype, shape) in extent.state.items()},
        **{f"the type of {name}": described for name, described in extent.element_types},
    }


def _refuse_broken_round(stored: Manifest) -> None:
    extent = stored.extent
    if extent.lanes > 1 and stored.columns and (not extent.round or extent.steps % extent.round):
        raise BadInput(
            f"{stored.workload} cannot be extended: its records are ordered by round and then by lane, and its "
            f"{extent.steps:,} steps end within a round, so new records would belong among the old ones. "
            "Declare a `round` that divides the steps."
        )


def code_changes(stored: Manifest, asked: Manifest) -> str:
    changed = _differing(stored.code, asked.code)
    if stored.version is not None and asked.version is not None:
        changed = [name for name in changed if name.startswith(FILE) or name == APPLIED_TWICE]
        changed += (
            [f"version {stored.version} is now {asked.version}"] if stored.version != asked.version else []
        )
    return ", ".join(changed)


def _only_appends(stored: Manifest, asked: Manifest) -> bool:
    (*start_and_step, count), (*new_start_and_step, new_count) = stored.axes[0], asked.axes[0]
    return start_and_step == new_start_and_step and new_count >= count and stored.axes[1:] == asked.axes[1:]


def _differing(a: Mapping[str, Any], b: Mapping[str, Any]) -> list[str]:
    """By repr, so that NaN equals itself and 0.0 does not equal -0.0."""
    return [name for name in {**a, **b} if repr(a.get(name)) != repr(b.get(name))]


def _assignments(params: Mapping[str, Any], names: list[str]) -> str:
    return ", ".join(f"{name}={_short(params[name])}" if name in params else f"no {name}" for name in names)


def _short(value: Any) -> str:
    text = str(value)
    digits = text.rstrip("0")
    zeros = len(text) - len(digits)
    return f"{digits}e{zeros}" if isinstance(value, int) and zeros >= 6 else text
