"""Each format, read back with its own library, against what `read_results` gives."""

import json
import math
import shutil
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import toy_lanes
import toy_store
import xarray
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st
from pyarrow import parquet
from slicewise.storage import Damaged, StoreError, export, read_results
from slicewise.storage.arrays import table
from slicewise.storage.exporting import writers
from slicewise.storage.exporting.contents import StreamedArray
from slicewise.storage.store import Store
from slicewise.tasks.planning.inputs import read_input

h5py, netCDF4 = pytest.importorskip("h5py"), pytest.importorskip("netCDF4")

STORES = [
    "search-done",
    "search-half",
    "scan-done",
    "chains-half",
    "simulation-half",
    "ising-done",
    "collatz-done",
]


def read_back(file):
    """The arrays and the attributes, of which the nested ones are JSON."""
    if file.suffix == ".npz":
        arrays = dict(np.load(file))
        attributes = json.loads(arrays.pop("_attributes").item())
        return arrays, {n: json.dumps(v) if isinstance(v, dict | list) else v for n, v in attributes.items()}
    if file.suffix == ".h5":
        with h5py.File(file) as opened:
            return {name: one[()] for name, one in opened.items()}, dict(opened.attrs)
    dataset = xarray.load_dataset(file, auto_complex=True)
    return {name: one.values for name, one in dataset.variables.items()}, dataset.attrs


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".nc"])
@pytest.mark.parametrize("name", STORES)
def test_a_file_has_every_array_and_the_provenance(kept, tmp_path, caplog, name, suffix):
    export(kept / f"{name}.zarr", file := tmp_path / f"é x{suffix}")
    results, (arrays, attributes) = read_results(kept / f"{name}.zarr"), read_back(file)
    expected = results.to_xarray()
    assert arrays.keys() == expected.variables.keys() and list(tmp_path.iterdir()) == [file]
    for key, array in arrays.items():
        np.testing.assert_array_equal(array, expected[key].values, strict=True)
    assert json.loads(attributes["parameters"]) == results.params and attributes["done"] == results.done
    assert json.loads(attributes["provenance"])["created_by"].startswith("slicewise ")
    assert ("is not finished" in caplog.text) == name.endswith("half")


@pytest.mark.parametrize("name", ["scan-done", "scan-half"])
def test_a_scan_keeps_each_record_with_its_coordinates(kept, tmp_path, name):
    grid = read_results(kept / f"{name}.zarr").to_xarray().reach
    expected = grid.to_dataframe().dropna().reset_index()
    export(kept / f"{name}.zarr", tmp_path / "t.parquet")
    export(kept / f"{name}.zarr", tmp_path / "t.nc")
    from_netcdf = xarray.load_dataset(tmp_path / "t.nc").reach.to_dataframe().reset_index()
    for found in (parquet.read_table(tmp_path / "t.parquet").to_pandas(), from_netcdf):
        np.testing.assert_array_equal(found[list(expected)], expected)


def test_parquet_has_the_records_and_says_what_it_cannot_hold(kept, tmp_path, caplog):
    export(kept / "ising-done.zarr", tmp_path / "t.parquet")
    found, results = (
        parquet.read_table(tmp_path / "t.parquet"),
        read_results(kept / "ising-done.zarr"),
    )
    np.testing.assert_equal(
        {name: found[name].to_numpy() for name in found.column_names}, dict(results.records)
    )
    assert json.loads(found.schema.metadata[b"slicewise"])["summary"] == results.summary
    assert "leaves out spins" in caplog.text
    with pytest.raises(StoreError, match="has no records"):
        export(kept / "collatz-done.zarr", tmp_path / "none.parquet")


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".nc", ".parquet"])
def test_many_chunks_a_wide_total_and_damage(store, tmp_path, monkeypatch, caplog, suffix):
    monkeypatch.setattr(table, "CHUNK_ROWS", 64)
    toy_store.create(store, 1000)
    with pytest.raises(StoreError, match="no checkpoint yet"):
        export(store, file := tmp_path / f"t{suffix}")
    toy = toy_store.Toy(store, "a")
    toy.commit(toy.reserve(1000))
    export(store, file)
    if suffix == ".parquet":
        found = parquet.read_table(file)
        n, total = found["n"].to_numpy(), json.loads(found.schema.metadata[b"slicewise"])["totals"]["sum"]
    else:
        arrays = read_back(file)[0]
        n, total = arrays["n"], int.from_bytes(arrays["sum"].tobytes(), "little", signed=True)
        assert "sum needs more than 64 bits" in caplog.text
    assert n.tolist() == toy_store.records_of((0, 1000))["n"].tolist() and total == toy_store.sum_of(
        (0, 1000)
    )

    before = file.read_bytes()
    shutil.copy(store / "records/x/c.1", store / "records/x/c.2")  # Only the whole column's checksum tells.
    with pytest.raises(Damaged):
        export(store, file)
    assert file.read_bytes() == before and sorted(tmp_path.iterdir()) == [store, file]


NUMBERS = st.sampled_from(["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
MEMBERS = st.tuples(NUMBERS, st.sampled_from([(), (3,), (2, 2)]))


def structs(members):
    fields = st.lists(members, min_size=1, max_size=3).map(
        lambda kinds: list(zip("xyz", kinds, strict=False))
    )
    return st.builds(np.dtype, fields, align=st.booleans())


TYPES = NUMBERS | st.sampled_from(["c8", "c16"]) | structs(MEMBERS | structs(MEMBERS))


def exported(kept, file, values):
    """What the format's own library reads, if a campaign has only this array."""
    pieces = np.array_split(values.reshape(-1), 2) if values.size > 1 else [values.reshape(-1)]
    last = "x" if values.dtype.kind == "c" else "ri"  # netCDF4 can take that name for complex numbers.
    array = StreamedArray("state", "a", ("n", last), values.shape, values.dtype, lambda: pieces)
    with mock.patch.object(writers, "arrays_of", lambda files, head: [array]):
        export(kept / "search-done.zarr", file)
    if file.suffix != ".nc":
        return read_back(file)[0]["a"]
    with netCDF4.Dataset(file, auto_complex=values.dtype.kind == "c") as opened:
        found = opened["a"][:]
    assert values.dtype.names or not np.ma.is_masked(found)
    return np.ma.getdata(found)


def assert_same(found, expected):
    assert found.dtype.names == expected.dtype.names and found.shape == expected.shape
    for name in expected.dtype.names or ():
        assert_same(found[name], expected[name])
    if not expected.dtype.names:
        np.testing.assert_equal(found.tolist(), expected.tolist())


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".nc"])
@given(numpy_st.arrays(TYPES, st.tuples(st.integers(0, 3), st.just(2))))
def test_any_type_comes_back_from_its_library_and_as_an_input(kept, tmp_path_factory, suffix, values):
    file = tmp_path_factory.getbasetemp() / f"any{suffix}"
    try:
        assert_same(exported(kept, file, values), values)
    except StoreError as refusal:
        is_nested = any(values.dtype[name].names for name in values.dtype.names or ())
        assert suffix == ".nc" and ("has no type" if is_nested else "means a missing value") in str(refusal)
    else:
        assert_same(read_input("a", file, None), values)


def test_a_struct_that_h5py_would_read_as_complex_is_refused(kept, tmp_path):
    with pytest.raises(StoreError, match="as complex64"):
        exported(kept, tmp_path / "t.h5", np.ones((1, 2), [("r", "f4"), ("i", "f4")]))


@pytest.mark.parametrize("code", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_netcdfs_default_fill_comes_back_or_is_refused(kept, tmp_path, code):
    values, file = np.array([[7, netCDF4.default_fillvals[code]]], code), tmp_path / "t.nc"
    if code in ("i8", "u8", "f4", "f8"):
        with pytest.raises(StoreError, match=r"a holds .* Use \.npz or \.h5"):
            exported(kept, file, values)
    else:
        assert_same(exported(kept, file, values), values)
        assert xarray.load_dataset(file).a.dtype.kind in "iu"


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".nc"])
@pytest.mark.parametrize(
    ("dtype", "text"),
    [([("at", "<f2", (2,)), ("id", "<i4")], "x {at float16[2], id int32}[]"), ("<f8", "x float64[]")],
)
def test_state_that_is_stored_as_bytes_has_its_type(store, tmp_path, slicewise, suffix, dtype, text):
    toy_lanes.create(store, "simulation")
    toy = toy_lanes.ToyLanes(store, "a")
    toy.commit(toy.reserve(1), toy_lanes.STEPS)
    toy.settle()

    def retyped(head):
        stepping = replace(head.manifest.stepping, state={"x": ("uint8", (8,))})
        stepping = replace(stepping, element_types=(("x", repr(dtype)),))
        return replace(head, manifest=replace(head.manifest, stepping=stepping))

    Store(store).update(retyped)
    export(store, file := tmp_path / f"t{suffix}")
    found, results = read_back(file)[0], read_results(store)
    assert_same(found["x"], results.state["x"])
    assert_same(found["x_frames"], results.frames["x"][:])
    assert text in slicewise("results", store)[1]


@given(st.lists(st.integers(1, 4), max_size=4).map(tuple), st.lists(st.integers(0, 256)))
def test_pieces_of_any_length_fill_an_array_in_order(shape, cuts):
    whole, target = np.arange(math.prod(shape)), np.full(shape, -1)
    pieces = [piece for piece in np.split(whole, sorted(cuts)) if len(piece)]
    writers._fill(target, StreamedArray("", "", (), shape, whole.dtype, lambda: pieces))
    assert target.reshape(-1).tolist() == whole.tolist()


def test_a_disk_without_room_is_refused(kept, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=2**14))
    with pytest.raises(StoreError, match=r"t\.h5 needs 0\.\d MiB"):
        export(kept / "search-done.zarr", tmp_path / "t.h5")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "cause"), [("t.xlsx", "does not tell a format"), ("no/t.nc", "cannot be written")]
)
def test_a_bad_name_is_refused(kept, slicewise, tmp_path, name, cause):
    status, _, err = slicewise("export", kept / "search-done.zarr", "-o", name)
    assert status == 2 and cause in err and not list(tmp_path.iterdir())
