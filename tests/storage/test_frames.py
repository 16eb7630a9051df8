"""Each frame is checked against the head, at a cost that does not grow with the others."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import zarr
from faults import spoil
from slicewise.storage import Damaged, StoreError, export, read_results, verify
from slicewise.storage.arrays import chunks, frame_checksums, frame_files, frames
from slicewise.storage.files.base import seal
from slicewise.storage.files.disk import Disk
from slicewise.storage.store import Store
from slicewise.tasks.planning.describe import check_room
from toy_lanes import STEPS, ToyLanes, create, state_of

LIST = frame_checksums.list_key("x")
EXPECTED = [state_of(0, step) for step in range(3, STEPS + 1, 3)]


@pytest.fixture(autouse=True)
def batch_size(request, monkeypatch):
    """Frames to a file. The toy's have 8 bytes."""
    size = getattr(request, "param", 1)
    monkeypatch.setattr(frame_files, "BATCH_BYTES", 8 * size if size else frame_files.BATCH_BYTES)


batched = pytest.mark.parametrize("batch_size", [3], indirect=True)
as_shipped = pytest.mark.parametrize("batch_size", [None], indirect=True)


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


@pytest.mark.parametrize("batch_size", [1, 3], indirect=True)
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


@batched
def test_frames_that_share_a_file_are_read_checked_and_mended(done, tmp_path):
    assert sorted(file.name for file in done.glob("frames/x/c.*")) == ["c.0.0", "c.1.0"]
    assert zarr.open_group(done, mode="r")["frames/x"][:].ravel().tolist() == EXPECTED
    assert read_results(done).frames["x"][::-1].ravel().tolist() == EXPECTED[::-1]
    replay = shutil.copytree(done, tmp_path / "replay")
    shutil.copy(done / "frames/x/c.0.0", done / "frames/x/c.1.0")
    with pytest.raises(Damaged, match="frames/x"):
        read_results(done).frames["x"][3]
    (damage,) = verify.find_damage(Store(done))
    frames.mend(Store(done).files, Store(done).read(), {damage.key}, Store(replay).files)
    assert read_results(done).frames["x"][:].ravel().tolist() == EXPECTED


@batched
def test_a_damaged_file_is_not_filled_further(store):
    create(store, "simulation")
    simulate(store, 7)
    spoil(store / "frames/x/c.0.0", "flip")
    with pytest.raises(Damaged, match=r"frames/x/c\.0\.0 fails its checksum"):
        simulate(store, 5)


@as_shipped
def test_an_earlier_store_keeps_a_file_for_each_frame(store):
    create(store, "simulation")
    Store(store).update(lambda head: replace(head, batches_frames=False))
    simulate(store, 7)
    simulate(store, 5)
    assert len(list(store.glob("frames/x/c.*"))) == len(EXPECTED)
    assert zarr.open_group(store, mode="r")["frames/x"][:].ravel().tolist() == EXPECTED


def with_frames_of_16_bytes(store, count):
    create(store, "simulation")
    head = Store(store).read()
    stepping = replace(head.manifest.stepping, state={"x": ("int32", (4,))}, steps=count, frame_every=1)
    return replace(head, manifest=replace(head.manifest, stepping=stepping, total=count))


@as_shipped
def test_small_frames_take_little_more_than_their_bytes(store):
    head, values = with_frames_of_16_bytes(store, 20_000), np.arange(80_000, dtype=np.int32).reshape(-1, 4)
    table, _ = frames.append(Store(store).files, head, [{"x": frame} for frame in values], lambda: None)
    Store(store).update(lambda _: replace(head, carried=replace(head.carried, frames=table)))
    Store(store).publish()
    assert [file.stat().st_size for file in store.glob("frames/x/c.*")] == [2**16 + 4] * 5
    assert np.array_equal(zarr.open_group(store, mode="r")["frames/x"][:], values)
    assert np.array_equal(read_results(store).frames["x"][:], values)


@as_shipped
@pytest.mark.parametrize(("batches", "needed"), [(True, 25 * 17 * 4096), (False, 100_000 * 4096)])
def test_room_is_counted_in_the_blocks_that_files_take(store, monkeypatch, batches, needed):
    head = replace(with_frames_of_16_bytes(store, 100_000), batches_frames=batches)
    needed += 100_000 * (8 + 4)  # Each has its step and its checksum.
    monkeypatch.setattr(Disk, "room", lambda files: needed)
    check_room(Store(store), head, is_new=False)
    monkeypatch.setattr(Disk, "room", lambda files: needed - 1)
    with pytest.raises(StoreError, match="for 100,000 frames"):
        check_room(Store(store), head, is_new=False)


def test_frames_may_not_have_more_dimensions_than_can_be_stored(store):
    head = with_frames_of_16_bytes(store, 1)

    def check(count):
        stepping = replace(head.manifest.stepping, state={"x": ("int32", (1,) * count)})
        check_room(
            Store(store), replace(head, manifest=replace(head.manifest, stepping=stepping)), is_new=True
        )

    check(31)
    with pytest.raises(StoreError, match="x would be stored with 33 dimensions"):
        check(32)
