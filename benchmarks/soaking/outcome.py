"""All that a finished store shows its users, in a form that can be compared."""

import hashlib

import zarr
from slicewise.storage import read_results, read_status
from slicewise.storage.store import Store
from slicewise.storage.verify import find_damage


def outcome(store):
    """A digest of every public array, as zarr reads it, so it serves any shape of workload."""
    if (state := read_status(store).state) != "done":
        raise RuntimeError(f"the campaign is {state}, and not done")
    if damage := find_damage(Store(store)):
        raise damage[0]
    found = {"summary": repr(read_results(store).summary)}
    for name, node in zarr.open_group(store, mode="r").members(max_depth=None):
        if isinstance(node, zarr.Array):
            found[name] = node.shape, hashlib.sha256(node[...].tobytes()).hexdigest()
    return found
