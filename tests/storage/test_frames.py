"""Each frame is checked against the head, at a cost that does not grow with the others."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import zarr
from faults import spoil
from slicewise.storage import Damaged, export, read_results, verify
from slicewise.storage.arrays import chunks, frame_checksums, frames
from slicewise.storage.files.base import seal
from slicewise.storage.files.disk import Disk
from slicewise.storage.store import Store
from toy_lanes import STEPS, ToyLanes, create, state_of

LIST = frame_checksums.list_key("x")
EXPECTED = [state_of(0, step) for step in range(3, STEPS + 1, 3)]


def simulate(store, steps):
    toy = ToyLanes(store, "a")
    toy.commit(toy.reserve(1), steps)
    toy.settle()
    toy.vanish()


@pytest.fixture(params=["listed", "unlisted"])
def done(request, store):
    """A store of format 2 has no list of checksums."""
    create(store, "simulation")
    simulate(store, 7)
    simulate(store, 5)
    if request.param == "unlisted":
        (store / LIST).unlink()
    return store


def test_a_frame_with_other_sound_bytes_is_refused_and_mended(done, tmp_path):
    replay = shutil.copytree(done, tmp_path / "replay")
    shutil.copy(done / "frames/x/c.0.0", done / "frames/x/c.1.0")
    for read in (lambda: read_results(done).frames["x"][1], lambda: export(done, tmp_path / "t.npz")):
        with pytest.raises(Damaged, match="frames/x"):
            read()
    (damage,) = verify.find_damage(Store(done))
    assert damage.key == ("frames/x/c.1" if (done / LIST).exists() else "frames/x")
    frames.mend(Store(done).files, Store(done).read(), {damage.key}, Store(replay).files)
    assert read_results(done).frames["x"][:].ravel().tolist() == EXPECTED


def test_one_frame_is_read_without_the_others(done, monkeypatch):
    keys, read = [], Disk.read
    monkeypatch.setattr(Disk, "read", lambda files, key: keys.append(key) or read(files, key))
    assert read_results(done).frames["x"][2] == EXPECTED[2]
    assert [key for key in keys if key.startswith("frames/")] == ["frames/x/c.2.0"]


@pytest.mark.parametrize("how", ["flip", "delete", "stale"])
def test_a_list_that_does_not_fit_the_head_is_not_believed_and_is_written_again(store, how):
    create(store, "simulation")
    simulate(store, 7)
    (store / LIST).write_bytes(seal(bytes(8))) if how == "stale" else spoil(store / LIST, how)
    assert read_results(store).frames["x"][:].ravel().tolist() == EXPECTED[:2]
    simulate(store, 5)
    (store / "frames/x/c.0.0").unlink()
    assert read_results(store).frames["x"][1:].ravel().tolist() == EXPECTED[1:]


def test_frames_of_several_chunks_with_padding_are_checked_without_a_list(store, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 24)
    create(store, "simulation")
    files, head = Store(store).files, Store(store).read()
    stepping = replace(head.manifest.stepping, state={"x": ("int64", (2, 5))})
    head = replace(head, manifest=replace(head.manifest, stepping=stepping))
    values = np.random.default_rng(0).integers(2**62, size=(3, 2, 5))
    table, _ = frames.append(files, head, [{"x": frame} for frame in values], lambda: None)
    (store / LIST).unlink()
    sums = frame_checksums.read(files, replace(head, carried=replace(head.carried, frames=table)), "x")
    assert sums.tolist() == [int.from_bytes(seal(frame.tobytes())[-4:], "little") for frame in values]


@pytest.mark.parametrize("is_lost", [False, True])
def test_the_frames_of_a_slice_that_never_counted_are_replaced_after_the_commit(store, is_lost):
    create(store, "simulation")
    frames.append(Store(store).files, Store(store).read(), [{"x": np.array([-1])}], lambda: None)
    toy = ToyLanes(store, "a")
    parked = toy.commit(toy.reserve(1), 7).carried.parked_frames
    toy.vanish()
    assert len(read_results(store).frames["x"]) == 0
    if is_lost:
        spoil(store / parked.key, "flip")
    simulate(store, 5)
    if is_lost:
        assert [damage.key for damage in verify.find_damage(Store(store))] == ["frames/x/c.0"]
    else:
        assert zarr.open_group(store, mode="r")["frames/x"][:].ravel().tolist() == EXPECTED
        assert not verify.find_damage(Store(store))
