"""Each format, read back with its own library, against what `read_results` gives."""

import json
import math
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import toy_store
import xarray
from hypothesis import given
from hypothesis import strategies as st
from slicewise.storage import Damaged, StoreError, export, read_results
from slicewise.storage.arrays import table
from slicewise.storage.exporting import writers
from slicewise.storage.exporting.contents import StreamedArray

h5py, parquet = pytest.importorskip("h5py"), pytest.importorskip("pyarrow.parquet")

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


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".nc"])
def test_every_type_and_an_empty_array_come_back(kept, tmp_path, monkeypatch, suffix):
    samples = {f"a_{code}": np.array([[0, 1]], code) for code in ("bool", "i1", "u8", "f4", "c8", "c16")}
    samples |= {"a_fill": np.array([[65535, 0]], "u2"), "a_none": np.zeros((0, 2))}
    arrays = [
        StreamedArray("state", name, (f"n{len(a)}", "x"), a.shape, a.dtype, lambda a=a: [a.reshape(-1)])
        for name, a in samples.items()
    ]
    monkeypatch.setattr(writers, "arrays_of", lambda files, head: arrays)
    export(kept / "search-done.zarr", tmp_path / f"t{suffix}")
    for name, array in read_back(tmp_path / f"t{suffix}")[0].items():
        np.testing.assert_array_equal(array, samples.pop(name), strict=True)
    assert not samples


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
