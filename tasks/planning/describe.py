"""How a store describes a workload, and whether the disk has room for it."""

from ...kernels.declaration.items import length
from ...kernels.declaration.stepped import BoundStepped
from ...kernels.declaration.workload import Bound
from ...kernels.loading import Location
from ...kernels.source.fingerprint import array_digest
from ...storage import StoreError
from ...storage.arrays import frames, state
from ...storage.schema.head import Head
from ...storage.schema.manifest import Manifest, MapKind, Stepping
from ...storage.store import Store

# The last two checkpoints, and either the next one or the published state.
COPIES_OF_STATE = 3


def describe(location: Location, bound: Bound) -> Manifest:
    axes, total, stepping = (
        [(axis.start, axis.step, length(axis)) for axis in bound.items.axes],
        bound.items.count,
        None,
    )
    if isinstance(bound, BoundStepped):
        optional = ("round", "open_ended", "expected", "yields", "frames", "frame_every")
        stepping = Stepping(
            bound.lanes,
            bound.steps,
            {name: (dtype.name, shape) for name, (dtype, shape) in bound.state.items()},
            **{name: getattr(bound, name) for name in optional if hasattr(bound, name)},
        )
        axes = [(0, 1, bound.steps), (0, 1, bound.lanes)]
        total = bound.lanes * (1 if stepping.counts_lanes else stepping.credit(bound.steps))
    version = bound.workload.version
    return Manifest(
        workload=location.name,
        reference=location.reference,
        folder=location.folder,
        params=bound.params,
        inputs={name: array_digest(array) for name, array in bound.inputs.items()},
        version=None if version is None else str(version),
        code=bound.code(),
        axes=axes,
        total=total,
        totals={name: repr(total) for name, total in (bound.totals | bound.maps).items()},
        columns={name: dtype.name for name, dtype in bound.columns.items()},
        shape=bound.shape,
        stepping=stepping,
        maps={name: MapKind(total.shape, total.resolution) for name, total in bound.maps.items()},
        coordinates={name: bound.items.coordinates.get(axis) for axis, name in enumerate(bound.items.names)},
        until_every=bound.until_every,
    )


def check_room(store: Store, manifest: Manifest, head: Head | None) -> None:
    """A campaign under way waits for room, but a new or extended one should not begin without."""
    if not (stepping := manifest.stepping) or (head and head.manifest.stepping == stepping):
        return
    for_state = (
        0 if head else COPIES_OF_STATE * sum(g.nbytes for g in state.grids(manifest, stepping.lanes).values())
    )
    count = (
        stepping.steps // stepping.frame_every - (frames.count(head) if head else 0) if stepping.frames else 0
    )
    for_frames = count * sum(grid.nbytes for grid in frames.grids(manifest).values())
    if for_state + for_frames > (room := store.files.room()):
        raise StoreError(
            f"{store.path} needs {for_state / 2**30:,.1f} GiB for {COPIES_OF_STATE} copies of the state and "
            f"{for_frames / 2**30:,.1f} GiB for {count:,} frames, but its disk has {room / 2**30:,.1f} GiB free. "
            "Make room, or name a store on another disk."
        )
