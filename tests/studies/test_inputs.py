"""Arrays and parameters from files. Each gives the values that its writer meant, or names the cause."""

import sys

import numpy as np
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from slicewise.cli.commands.arguments import ValueFlags
from slicewise.kernels.declaration.parameters import Field
from slicewise.kernels.introspection.canonical import array_digest
from slicewise.tasks import BadInput
from slicewise.tasks.planning.inputs import read_input

h5py, netCDF4 = pytest.importorskip("h5py"), pytest.importorskip("netCDF4")

TABLE = [[0.5, -1234.25], [12.0, 3.0], [7.75, 0.001]]


def read(path, dtype=None, stored=""):
    return read_input("a", path, Field("a", dtype and np.dtype(dtype), is_input=True), stored)


def saved(folder, text, name):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder / name


def netcdf(path, stored, dimensions=("x",), **attributes):
    with netCDF4.Dataset(path, "w") as file:
        for name, length in zip(dimensions, stored.shape, strict=True):
            file.createDimension(name, length)
        fill = attributes.pop("_FillValue", None)
        variable = file.createVariable("inner/v", stored.dtype, dimensions, fill_value=fill)
        variable.set_auto_maskandscale(False)
        variable[:] = stored
        variable.setncatts(attributes)
    return path


def virtual(file, name, source, length=2):
    layout = h5py.VirtualLayout((length,), "f8")
    layout[: source.shape[0]] = source
    file.create_virtual_dataset(name, layout)


def write_arrays(path, **named):
    if path.suffix == ".npz":
        np.savez_compressed(path, **named)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(named)
    else:
        grid = {"row": [1, 2, 3]}  # Coordinates are not what is meant, unless they are named.
        xarray.Dataset({name: (("row", "column"), one) for name, one in named.items()}, grid).to_netcdf(path)


@pytest.mark.parametrize("name", ["a: b.npz", "a.h5", "a.nc"])
def test_a_file_of_arrays_needs_a_name_only_if_it_has_several(tmp_path, name):
    write_arrays(path := tmp_path / name, table=np.array(TABLE, ">f8" if name != "a.nc" else "f8"))
    assert read(path).tolist() == TABLE
    write_arrays(path, table=TABLE, other=np.zeros((3, 2)))
    assert read(f"{path}:table").tolist() == TABLE
    for given_as, cause in [
        (path, "Name one, as FILE:"),
        (f"{path}:tabel", "holds .*table.*Name one"),
    ]:
        with pytest.raises(BadInput, match=cause):
            read(given_as)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(BadInput, match="cannot be read"):
        read(f"{path}:table")


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_packed_and_missing_values_mean_what_xarray_reads(tmp_path, form):
    data = xarray.Dataset({"t": ("x", [270.25, np.nan, 281.5] * 50)})
    packing = {"dtype": "int16", "scale_factor": 0.25, "add_offset": 273.0, "_FillValue": -1}
    data.to_netcdf(path := tmp_path / "t.nc", format=form, encoding={"t": packing})
    np.testing.assert_equal(read(path), data.t.values)
    if form == "NETCDF4":
        np.testing.assert_equal(read(f"{path.rename(tmp_path / 't.h5')}:/t"), data.t.values)
    else:
        path.write_bytes(path.read_bytes()[:-8])
        with pytest.raises(BadInput, match="cut short"):
            read(path)


@given(
    arrays(st.sampled_from(["i1", "i2", "i4", "u1", "u2"]), st.integers(1, 9), elements=st.integers(0, 99)),
    st.integers(0, 99),
    st.floats(0.125, 8, width=32),
    st.sampled_from([np.float32, np.float64]),
)
def test_any_packing_is_undone_as_xarray_does(tmp_path_factory, stored, fill, scale, kind):
    packing = {"_FillValue": fill, "scale_factor": kind(scale), "add_offset": kind(273.15)}
    path = netcdf(tmp_path_factory.getbasetemp() / "packed.nc", stored, **packing)
    expected = xarray.load_dataset(path, group="inner").v.values.astype(kind)
    np.testing.assert_array_equal(read(path, kind), expected, strict=True)


@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (np.uint8([7, 255]), {}, [7, 255]),
        (np.int64([2**62 + 1, 3]), {"_FillValue": -1}, [2**62 + 1, 3]),
        (np.float32([1, np.nan]), {"_FillValue": np.nan}, [1, np.nan]),
        (np.float32([1, 1e20]), {"missing_value": 1e20}, [1, np.nan]),
        (np.int16([1, 50]), {"valid_max": np.int16(9)}, [1, np.nan]),
        (np.int16([-2, -1]), {"_Unsigned": "true", "missing_value": np.int16(-1)}, [65534, np.nan]),
        (
            np.int16([10, -10, -3, -1]),
            {"_FillValue": -1, "_Unsigned": "true", "valid_range": np.int16([0, -6]), "scale_factor": 0.5},
            [5, 32763, np.nan, np.nan],
        ),
        (np.int16([1, 2]), {"scale_factor": "0.5"}, [0.5, 1]),
    ],
)
def test_netcdf_attributes_have_their_meaning(tmp_path, stored, attributes, expected):
    np.testing.assert_equal(read(netcdf(tmp_path / "t.nc", stored, **attributes)).tolist(), expected)


@pytest.mark.parametrize(
    ("stored", "attributes", "cause"),
    [
        (np.uint16([7, 65535]), {}, "default _FillValue"),
        (np.float64([1, 9.969209968386869e36]), {}, "default _FillValue"),
        (np.int16([-20000, 0]), {"scale_factor": 1e-4, "valid_min": np.float32(-3)}, "valid_min"),
        (np.float32([280, 5]), {"valid_range": np.int16([0, 100])}, "valid_range"),
        (np.float32([900, 50]), {"scale_factor": 0.01, "valid_max": np.float32(99)}, "valid_max"),
        (np.float32([1, 5]), {"valid_range": np.float32([10, 0])}, "valid_range"),
        (np.uint8([254, 1]), {"_Unsigned": "false"}, "_Unsigned"),
        (np.int16([1, 2]), {"scale_factor": [1.0, 2.0]}, "scale_factor"),
    ],
)
def test_a_file_on_which_libraries_disagree_is_refused_by_the_attribute(tmp_path, stored, attributes, cause):
    with pytest.raises(BadInput, match=cause):
        read(netcdf(tmp_path / "t.nc", stored, **attributes))


def test_coordinates_of_any_shape_and_their_bounds_are_not_counted(tmp_path):
    data = xarray.Dataset({"u": (("y", "x"), TABLE)}, {"x": [1, 2], "lat": (("y", "x"), np.ones((3, 2)))})
    data["edges"], data.x.attrs["bounds"] = (("x", "side"), np.ones((2, 2))), "edges"
    data.to_netcdf(path := tmp_path / "t.nc")
    assert read(path).tolist() == TABLE


def test_a_zarr_group_lists_its_arrays(tmp_path):
    data = xarray.Dataset({"u": ("x", [1.5, np.nan]), "v": ("x", [0, 1])})
    data.to_zarr(tmp_path, zarr_format=2, encoding={"u": {"_FillValue": -9.0}})
    np.testing.assert_equal([read(tmp_path / "u"), read(f"{tmp_path}:v")], [[1.5, np.nan], [0, 1]])
    with pytest.raises(BadInput, match="a group of u, v"):
        read(tmp_path)


def test_a_dimension_named_ri_does_not_make_complex_numbers(tmp_path):
    assert read(netcdf(tmp_path / "t.nc", np.array(TABLE), ("x", "ri"))).tolist() == TABLE


def test_declared_integers_are_unpacked_too_unless_a_store_began_on_them(tmp_path):
    whole = netcdf(tmp_path / "a.nc", np.int16([10, 30]), _FillValue=-9999, scale_factor=10.0)
    assert read(whole, int).tolist() == [100, 300]
    path = netcdf(tmp_path / "b.nc", np.int16([10, -9999]), _FillValue=-9999, scale_factor=10.0)
    with pytest.raises(BadInput, match="missing values, which int64 cannot hold"):
        read(path, int)
    assert read(path, int, array_digest(np.int64([10, -9999]))).tolist() == [10, -9999]
    with pytest.raises(BadInput, match="the campaign's own copy"):
        read(path, int, "another")


def test_hdf5_follows_links_and_virtual_datasets(tmp_path):
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["inner/a"] = [4.0, 5.0]
    with h5py.File(path := tmp_path / "t.h5", "w") as file:
        file.update(outer=h5py.ExternalLink("part.h5", "/inner"), soft=h5py.SoftLink("/outer"))
        virtual(file, "virtual", h5py.VirtualSource(".", "/soft/a", (2,)))
    assert [read(f"{path}:{name}").tolist() for name in ("soft/a", "/virtual")] == [[4, 5]] * 2
    with pytest.raises(BadInput, match="outer, soft, virtual"):
        read(path)


def test_an_array_with_several_names_is_one_and_its_source_may_have_moved_with_it(tmp_path):
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["a"] = [4.0, 5.0]
    with h5py.File(path := tmp_path / "t.h5", "w") as file:
        virtual(file, "a", h5py.VirtualSource(tmp_path / "before" / "part.h5", "a", (2,)))
        file.update(hard=file["a"], soft=h5py.SoftLink("/a"))
    assert read(path).tolist() == [4, 5]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("no_file", "gone.h5"),
        ("no_link", "broken in"),
        ("broken/inner", "link broken to gone.h5:/a is broken"),
        ("raw", "raw.bin.* is cut short"),
        ("no_array", "absent in"),
        ("nested", "gone.h5"),
        ("too_short", "is smaller than"),
        ("gap", "has no source"),
        ("filtered", "filter .32008"),
        ("", "broken"),
    ],
)
def test_what_is_missing_in_hdf5_is_refused_by_name(tmp_path, name, cause):
    with h5py.File(path := tmp_path / "t.h5", "w") as file:
        file["broken"] = h5py.ExternalLink("gone.h5", "/a")
        file.create_dataset("short", data=[1.0], maxshape=(None,))
        file.create_dataset("filtered", (2,), "f8", compression=32008, allow_unknown_filter=True)
        file.create_dataset("raw", (2,), "f8", external=saved(tmp_path, bytes(8), "raw.bin"))
        virtual(file, "no_file", h5py.VirtualSource("gone.h5", "a", (2,)))
        for one, source in {"no_link": "broken", "no_array": "absent", "nested": "no_file"}.items():
            virtual(file, one, h5py.VirtualSource(".", source, (2,)))
        virtual(file, "too_short", h5py.VirtualSource(".", "short", (3,))[:2])
        virtual(file, "gap", h5py.VirtualSource(file["short"]))
    with pytest.raises(BadInput, match=cause):
        read(f"{path}:{name}")


def test_fill_values_are_neither_wrapped_nor_guessed(tmp_path):
    with h5py.File(path := tmp_path / "t.h5", "w") as file:
        for name, fill in {"wide": -9999, "text": "7", "word": "N/A"}.items():
            file.create_dataset(name, data=np.array([7, 241], "u1")).attrs["missing_value"] = fill
    np.testing.assert_equal([read(f"{path}:wide"), read(f"{path}:text")], [[7, 241], [np.nan, 241]])
    with pytest.raises(BadInput, match="'N/A', which is not a number"):
        read(f"{path}:word")


def test_a_npy_file_may_have_any_name_and_a_missing_library_is_named(tmp_path, monkeypatch):
    with (tmp_path / "t.dat").open("wb") as file:
        np.save(file, TABLE)
    assert read(tmp_path / "t.dat").tolist() == TABLE
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(BadInput, match="pip install h5py"):
        read(saved(tmp_path, "", "t.h5"))


def test_parameters_from_toml_stay_exact_and_p_overrides_them(tmp_path):
    file = saved(
        tmp_path, '\ufeffstop = 9.007199254740993e15\r\nmu-a = 2\r\nfast = true\r\nname = "\u6c34"', "p.toml"
    )
    expected = {"stop": "9.007199254740993e15", "mu_a": "3", "fast": "true", "name": "\u6c34"}
    assert ValueFlags(params=file, param=["mu-a=3"]).read() == (expected, {})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("stop = 2**40", "at line 1"),
        ("[params]\nstop = 1", "give params once, as a number"),
        ("t = [1, 2]", "give t once, as a number"),
        ("a-b = 1\na_b = 2", "a_b once"),
        ("stop = 1".encode("utf-16"), "in UTF-8"),
    ],
)
def test_a_file_of_parameters_that_is_wrong_names_the_cause(tmp_path, text, cause):
    with pytest.raises(BadInput, match=cause):
        ValueFlags(params=saved(tmp_path, text, "p.toml")).read()
