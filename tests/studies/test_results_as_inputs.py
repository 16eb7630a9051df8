"""One campaign's results as another's input: checked against its head, and only if they are its answer."""

import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import zarr
from slicewise.kernels.declaration.parameters import Field
from slicewise.kernels.introspection.canonical import array_digest
from slicewise.storage import Damaged, Finding, export
from slicewise.storage.store import Store
from slicewise.tasks import BadInput
from slicewise.tasks.planning.inputs import read_input

FIELD = Field("a", is_input=True)


def spellings(store, tmp_path, monkeypatch):
    """Of the frames of u."""
    monkeypatch.chdir(store / "frames")
    if sys.platform != "win32":
        (tmp_path / "link").symlink_to(store / "frames/u")
        yield tmp_path / "link"
    yield from ("u", "./u/", "../state/../frames/u", "..:frames/u", store / "frames/u")
    yield from (f"{store}{rest}" for rest in ("//frames/./u/.", ":frames/u", ":/frames/u", "/frames:u"))
    yield from (zarr.open_array(store / "frames/u", mode="r"), zarr.open_group(store, mode="r")["frames/u"])


def test_frames_are_checked_by_any_spelling(kept, store, tmp_path, monkeypatch):
    shutil.copytree(kept / "simulation-done.zarr", store)
    expected, given = (
        zarr.open_array(store / "frames/u", mode="r")[:],
        list(spellings(store, tmp_path, monkeypatch)),
    )
    for one in given:
        np.testing.assert_array_equal(read_input("a", one, FIELD), expected, strict=True)
    first, second, *_ = sorted(store.glob("frames/u/c.*"))
    for damage in (lambda: shutil.copy(first, second), second.unlink):
        damage()
        for one in given:
            with pytest.raises(Damaged, match="frames/u"):
                read_input("a", one, FIELD)


@pytest.mark.parametrize("name", ["search-done", "simulation-done", "chains-done"])
def test_every_public_array_is_what_zarr_reads(kept, name):
    members = zarr.open_group(kept / f"{name}.zarr", mode="r").members(max_depth=None)
    arrays = {path: one[...] for path, one in members if isinstance(one, zarr.Array)}
    assert len(arrays) > 3
    for path, expected in arrays.items():
        np.testing.assert_array_equal(
            read_input("a", kept / f"{name}.zarr" / path, FIELD), expected, strict=True
        )


@pytest.mark.parametrize(
    ("name", "message"),
    [("chains-half", "not finished"), ("chains-failed", "failed"), ("chains-done", r"may be wrong \(race\)")],
)
def test_a_part_does_not_pass_for_the_whole_nor_does_its_export(kept, store, tmp_path, name, message):
    shutil.copytree(kept / f"{name}.zarr", store)
    Store(store).update(lambda head: replace(head, findings=(Finding("race", "A race."),) * head.finished))
    given = [store / "records/lane"]
    for suffix in ("npz", "h5", "nc"):
        export(store, tmp_path / f"t.{suffix}")
        given.append(f"{tmp_path}/t.{suffix}:lane_records")
    taken_before = array_digest(FIELD.array(lanes := np.load(tmp_path / "t.npz")["lane_records"]))
    for one in given:
        with pytest.raises(BadInput, match=f"that campaign .*{message}"):
            read_input("a", one, FIELD)
        assert read_input("a", one, FIELD, taken_before).tolist() == lanes.tolist()


def test_a_save_is_refused_and_a_file_of_the_users_within_a_store_is_not(kept, store):
    shutil.copytree(kept / "simulation-done.zarr", store)
    with pytest.raises(BadInput, match=r"It has .*state/"):
        read_input("a", next(store.glob("_slicewise/saves/*/u")), FIELD)
    np.save(store / "state/mine.npy", [1, 2])
    assert read_input("a", store / "state/mine.npy", FIELD).tolist() == [1, 2]
