"""How a store describes a workload, and whether the disk has room for it."""

from dataclasses import replace

from ...kernels.declaration.workload import Bound, bind
from ...kernels.introspection.canonical import array_digest
from ...kernels.loading.finding import Location
from ...storage import StoreError
from ...storage.arrays import frames, state
from ...storage.schema.head import Head
from ...storage.schema.manifest import MANIFESTS, Manifest, MapSpec, Stepping
from ...storage.store import Store

# The last two checkpoints, and either the next one or the published state.
COPIES_OF_STATE = 3
COPIES_OF_ORIGIN = 2
MOST_DIMENSIONS = 32  # TensorStore's limit.

VARIES = "varies"  # In place of the digest of an object that is different each time that its file is run.
_PARTS = {
    "params": "its parameters",
    "inputs": "its inputs",
    "axes": "its items, steps or lanes",
    "coordinates": "the coordinates of its axes",
    "totals": "its totals",
    "columns": "its records",
    "stepping": "its state or steps",
    "until_every": "`until_every`",
    "version": "`version`",
}


def describe(location: Location, bound: Bound, code: dict[str, str]) -> Manifest:
    stepping, version = bound.stepping(), bound.workload.version
    return MANIFESTS[bound.shape.stored_as](
        workload=location.name,
        reference=location.reference,
        folder=location.folder,
        params=bound.params,
        inputs={name: array_digest(array) for name, array in bound.given_inputs.items()},
        version=None if version is None else str(version),
        code=code,
        axes=bound.axes(),
        total=bound.total,
        totals={name: repr(total) for name, total in (bound.totals | bound.maps).items()},
        columns={name: dtype.name for name, dtype in bound.columns.items()},
        stepping=Stepping(**stepping) if stepping else None,
        maps={name: MapSpec(total.shape, total.resolution) for name, total in bound.maps.items()},
        coordinates={name: bound.items.coordinates.get(axis) for axis, name in enumerate(bound.items.names)},
        until_every=bound.until_every,
        given={name: value for name, value in bound.given_params.items() if name in bound.converted()},
        dims=tuple(bound.dims.items()),
        coords=tuple((name, tuple(values)) for name, values in bound.coords.items()),
        has_frame_steps=bool(stepping.get("frames")),
        first_format=bound.first_format,
    )


def as_begun(bound: Bound, manifest: Manifest) -> Bound:
    """The workload as the campaign of `manifest` began to compute it."""
    # The sizes of its structs may differ.
    if bound.programs() and bound.first_format != manifest.first_format:
        bound = bind(bound.workload, bound.given_params, bound.given_inputs, manifest.first_format)
    return replace(bound, first_format=manifest.first_format)


def check_room(store: Store, head: Head, is_new: bool) -> None:
    """A campaign under way waits for room, but a new or extended one should not begin without.

    One that `until` may end needs room only for the frames before it is first asked, and one with no
    limit to its steps for none.
    """
    manifest, extent = head.manifest, head.manifest.extent
    _check_dimensions(manifest)
    copies, first = COPIES_OF_STATE + (COPIES_OF_ORIGIN if manifest.origin else 0), manifest.first_step
    one_copy = sum(grid.disk_bytes for grid in state.grids(manifest, extent.lanes).values())
    for_state, count = copies * one_copy if is_new else 0, 0
    if extent.frames and (manifest.total or manifest.until_every):
        count = manifest.next_until(first) // extent.frame_every - first // extent.frame_every
        count -= frames.count(head)
    for_frames = frames.disk_bytes(head, count)
    if for_state + for_frames > (room := store.files.room()):
        raise StoreError(
            f"{store.path} needs {for_state / 2**30:,.1f} GiB for {copies} copies of the state and "
            f"{for_frames / 2**30:,.1f} GiB for {count:,} frames, but its disk has {room / 2**30:,.1f} GiB free. "
            "Make room, or name a store on another disk."
        )


def _check_dimensions(manifest: Manifest) -> None:
    extent = manifest.extent
    counts = [(name, len(spec.shape)) for name, spec in manifest.maps.items()]
    counts += [
        (name, len(grid.shape) + (name in extent.frames))
        for name, grid in state.grids(manifest, extent.lanes).items()
    ]
    for name, count in counts:
        if count > MOST_DIMENSIONS:
            raise StoreError(
                f"{name} would be stored with {count} dimensions, and the limit is {MOST_DIMENSIONS}. Join some."
            )


def differences(a: Manifest, b: Manifest) -> list[str]:
    """Where two descriptions of one workload differ, in the user's words."""
    found = [name for name in a.code | b.code if a.code.get(name) not in (b.code.get(name), VARIES)]
    for part, words in _PARTS.items():
        found += [words] if repr(getattr(a, part)) != repr(getattr(b, part)) else []
    return list(dict.fromkeys(found))
