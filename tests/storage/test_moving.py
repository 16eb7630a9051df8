"""A store that is moved, also while a process writes to it."""

import numpy as np
import pytest
import toy_store
from slicewise.storage.arrays.chunks import array_node
from slicewise.storage.errors import Replaced
from slicewise.storage.store import Store
from slicewise.tasks.stalls import record_stall

NODE = array_node(np.dtype(np.int64), (1,), (1,), ("x",))
WRITES = {
    "folders": lambda files: files.make_folders(["_slicewise/saves/1"]),
    "file": lambda files: files.write("_slicewise/saves/1/file", b"new"),
    "copy": lambda files: files.write_copy("_slicewise/kept-code", b"new", ()),
    "swap": lambda files: files.swap({"records/n/c/0": b"new"}, files.see(["records/n/c/0"])),
    "array": lambda files: files.array_writer("_slicewise/saves/1/v", NODE)((slice(0, 1),), [7]),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_writer_leaves_nothing_in_the_way_of_moving_a_store_back(write, store, tmp_path):
    toy_store.create(store)
    files = Store(store).files
    elsewhere = store.rename(tmp_path / "elsewhere")
    with pytest.raises(Replaced, match="moved or deleted"):
        write(files)
    assert not store.exists()
    elsewhere.rename(store)
    write(files)


@pytest.mark.parametrize(
    "command", ["status", "results", "verify", "pause", "resume", "debug", "schedule", "queue"]
)
@pytest.mark.parametrize("left", ["..", ".", "_slicewise/saves"])
def test_no_command_advises_a_new_campaign_in_the_place_of_a_moved_one(
    slicewise, command, left, store, tmp_path
):
    toy_store.create(store)
    store.rename(tmp_path / "elsewhere")
    (store / left).resolve().mkdir(parents=True, exist_ok=True)  # A mount point, or a late write's folder.
    status, _, complaint = slicewise(command, store)
    assert status == 2 and "name it where it is now" in complaint and "slicewise run" not in complaint
    record_stall(Store(store), "It was moved.")
    status, _, complaint = slicewise(command, store)
    assert status == 2 and "no longer at" in complaint and "Put it back" in complaint
