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
    results, text = read_results(store), hashlib.sha256()
    for block in results.text.blocks():
        text.update(block)
    found = {"summary": repr(results.summary), "text": text.hexdigest()}
    for name, node in zarr.open_group(store, mode="r").members(max_depth=None):
        if isinstance(node, zarr.Array):
            found[name] = node.shape, hashlib.sha256(node[...].tobytes()).hexdigest()
    return found


def require_same(found, wanted, other="the uninterrupted run"):
    if differing := [key for key in found | wanted if found.get(key) != wanted.get(key)]:
        raise RuntimeError(f"it differs from {other} in {', '.join(differing)}")
