"""Inputs and parameters from files, as people save them. Each gives its clean twin's values, or names the cause."""

import sys

import numpy as np
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from slicewise.cli.commands.arguments import values
from slicewise.kernels.declaration.parameters import Field
from slicewise.tasks import BadInput
from slicewise.tasks.planning.inputs import read_input

h5py, netCDF4 = pytest.importorskip("h5py"), pytest.importorskip("netCDF4")

TABLE = [[0.5, -1234.25], [12.0, 3.0], [7.75, 0.001]]
COLUMN = [0.5, 12.0, 7.75]


def read(path, dtype=None):
    return read_input("a", path, Field("a", dtype and np.dtype(dtype), is_input=True))


def saved(folder, text, name="t.csv"):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder / name


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-1234.25\n12,3\n7.75,1e-3",
        "\ufeffx,y\r\n0.5,-1234.25\r\n12,3\r\n7.75,0.001\r\n\r\n",
        "x\ty (\u00b5m)\r\n0.5\t-1234.25\r\n12\t3\r\n7.75\t0.001\r\n".encode("utf-16"),
        "sep=;\nH\u00f6he;y\n0,5;-1.234,25\n12;3\n7,75;1,00E-03\n;\n".encode("cp1252"),
        'x,y\n"0,5","-1234,25"\n"12","3"\n"7,75","0,001"',
        'Run 5 of 2024-03-01,,\n,,\n,x,y\n,s,kg\n,0.5,"-1,234.25"\n,12,3\n,7.75,.001\nEnd of data,,',
        "Gain,2.5\nRate,1000\n2theta,counts\n0.5, -1234.25,\n12, +3,\n7.75, 0.001,\n",
        "# x y\r  5.0D-01  -1.23425D+03\r 12.  3 # checked\r\r% more\r7.75  1d-3\r",
        "0,5 \u22121234,25\n12 3\n7,75 0,001",
        "x|y\n0.5|-1'234.25\n12|3\n7.75|0.001",
    ],
)
def test_a_table_as_it_is_saved_equals_its_clean_twin(tmp_path, text):
    assert read(saved(tmp_path, text, "T.CSV")).tolist() == TABLE


@pytest.mark.parametrize(
    ("text", "columns", "expected"),
    [
        ('when,x,who,y\n2024-01-01 10:00,0.5,A B,-1234.25\nx,12,,3\n,7.75,"C, D",0.001', "x,y", TABLE),
        ("Title\ny;x\nkg;s\n-1234,25;0,5\n3;12\n0,001;7,75\n", "x, y", TABLE),
        ("# n x\n1 0.5\n2 12\n3 7.75", "x", COLUMN),
        ('#,"x, in m"\n1,0.5\n2,12\n3,7.75', "x, in m", COLUMN),
        ("time,400\n1,0.5\n2,12\n3,7.75", "400", COLUMN),
        ("Channel 1\r\r\n0.5\r\r\n12\r\r\n7.75\r\r\n", "", COLUMN),
        ("0.5,12,7.75", "", COLUMN),
        ("1,2\n3,4", "", [[1, 2], [3, 4]]),
        ("1,2;\n3,4;", "", [[1, 2], [3, 4]]),
        ("1 200\t\n3 400\t", "", [[1, 200], [3, 400]]),
        ("# x against n\n# n t x\n1 2 0.5\n2 3 12\n3 4 7.75", "x", COLUMN),
        ("1.234,5.678\n1.000,2.000", "", [[1.234, 5.678], [1, 2]]),
    ],
)
def test_columns_are_chosen_by_name_and_a_single_one_is_a_vector(tmp_path, text, columns, expected):
    assert read(f"{saved(tmp_path, text)}{':' if columns else ''}{columns}").tolist() == expected


@pytest.mark.parametrize(
    ("text", "columns", "cause"),
    [
        ("", "", "no table of numbers"),
        ("x,y\n1,2\n3", "", "line 3 ends after cell 1"),
        ("x,y\n1.5,2\n,4", "", "on line 3, an empty cell"),
        ("x,y\n1.5,2\n3,n/a\n5,6", "", "on line 3, 'n/a' is not a number"),
        ("x,y\n#DIV/0!,2\n3,4", "", "line 2 looks like data"),
        ("x,y\n1,2\n#N/A,#N/A", "", "on line 3, '#N/A'"),
        ("x,y\n1,2\n####,4", "", "on line 3, '####'"),
        ("1.2.3\n4.5", "", "line 1 looks like data"),
        ("x\nabout 0.5\n4.5", "", "line 2 looks like data"),
        ("x\n1.5\n\n2.5\n3.5", "", "line 3 is blank"),
        ("x,y\n1,2\nx,y\n3,4", "", "on line 3, 'x'"),
        ("x,y\n1,2\nTotal,2", "", "on line 3, 'Total'"),
        ("x;y\n1.234;5\n2.500;6", "", "'1.234' could have decimals or thousands"),
        ("x\ty\n1,234\t5", "", "'1,234' could have decimals or thousands"),
        ("x;y\n0,5;1\n0.5;2", "", "on line 3, '0.5' has another decimal mark"),
        ("x\n1,5\n2,25", "", "1,5 could be one number or two"),
        ("1,5\n2,05", "", "1,5 could be one number or two"),
        (",x,y\n0,1.5,2\n1,2.5,3", "", "FILE:x,y"),
        ("x,y,z\n1,2,\n3,4,", "", "the column 'z' has no values"),
        ("when,x\n2024-01-01,1\n2024-01-02,2", "", "Name the columns to read, as FILE:x"),
        ("x,y\n1,2\n,\n3,4", "", "line 3 is a row with no values"),
        ('x\n1\n2\n""', "", "line 4 is a row with no values"),
        ("x\n1\n#####\n2", "", "line 3 is a row with no values"),
        ("x\n1\n\n3\n4", "x", "line 3 is blank"),
        ("x,y\n1,2\n#N/D,3\n#\u00a1VALOR!,4", "", "on line 3, '#N/D'"),
        ("volts\nOVERLOAD\n2\n3", "", "line 2 could be a header or a missing value"),
        ("volts\nOVERLOAD\n2\n3", "volts", "line 2 has no number"),
        ("conc\n2\n3\nND", "", "on line 4, 'ND'"),
        ("0,1\n0.5,1.5\n2.5,3.0", "", "pandas writes for a header"),
        ('"x" "y"\n"1" 0.5 2\n"2" 1.5 3', "", "may only number the rows"),
        ("0.5,9007199254740993", "", "too many digits"),
        ("1e999", "", "too large for float64"),
        ("mass,y\n1,2", "mas", "Did you mean mass?"),
        ("x,x\n1,2", "x", "two columns named x"),
        ("who,x\nA,1\nB,\nC,3", "x", "line 3 has no number under x"),
        ("who,x\nA,1\nB,", "x", "line 3 has no number under x"),
        ("who,x\nA,1\nB,broken", "x", "line 3 has no number under x"),
        ("who,x\nA,1\nB,C,2", "x", "line 3 has 3 cells"),
        ("who,x\nA,1\nTotal,1", "x", "seems to hold totals"),
        ("who,x\n#1,5\nB,6", "x", "could be a comment or a row"),
    ],
)
def test_a_table_that_could_be_misread_is_refused_with_the_cause(tmp_path, text, columns, cause):
    with pytest.raises(BadInput, match=r"--input a=.* cannot be read") as refusal:
        read(f"{saved(tmp_path, text)}{':' if columns else ''}{columns}")
    assert cause in str(refusal.value)


def test_text_takes_the_declared_type_and_integers_stay_exact(tmp_path):
    assert read(saved(tmp_path, "9007199254740993\n-1")).tolist() == [2**53 + 1, -1]
    assert read(saved(tmp_path, "18446744073709551615\n1e3\n2.0"), np.uint64).tolist() == [2**64 - 1, 1000, 2]
    assert read(saved(tmp_path, "0.1\n2"), np.float32).tolist() == [np.float32(0.1), 2]
    assert read(saved(tmp_path, "TRUE\nFALSE")).tolist() == [True, False]
    with pytest.raises(BadInput, match=r"on line 2, '2\.5' is not an integer"):
        read(saved(tmp_path, "1\n2.5"), np.int64)


@given(
    arrays(np.float64, array_shapes(min_dims=2, max_dims=2, min_side=2)),
    st.sampled_from(",;\t "),
    st.booleans(),
)
def test_any_floats_come_back_bit_for_bit(tmp_path_factory, table, delimiter, has_commas):
    text = "\n".join(delimiter.join(f"{x:.17e}" for x in row) for row in table)
    text = text.replace(".", ",") if has_commas and delimiter != "," else text
    np.testing.assert_equal(read(saved(tmp_path_factory.getbasetemp(), text)).tolist(), table.tolist())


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
    for given_as, cause in [(path, "Name one, as FILE:"), (f"{path}:tabel", r"Did you mean table\?")]:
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


def test_in_netcdf_an_unwritten_cell_is_missing_unless_it_is_unsigned(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "t.nc", "w") as file:
        file.createDimension("x", 2)
        file.createVariable("inner/floats", "f8", "x")[0] = 1.5
        file.createVariable("pixels", "u2", "x")[:] = [7, 65535]
        file.createVariable("counts", "i2", "x")[0] = 3
    np.testing.assert_equal(read(f"{path}:counts"), [3, np.nan])
    np.testing.assert_equal(read(f"{path}:inner/floats"), [1.5, np.nan])
    assert read(f"{path}:pixels").tolist() == [7, 65535]


def test_fill_values_are_neither_wrapped_nor_guessed(tmp_path):
    with h5py.File(path := tmp_path / "t.h5", "w") as file:
        for name, fill in {"wide": -9999, "text": "7", "word": "N/A"}.items():
            file.create_dataset(name, data=np.array([7, 241], "u1")).attrs["missing_value"] = fill
        layout = h5py.VirtualLayout((2,), "f8")
        layout[:] = h5py.VirtualSource("gone.h5", "a", (2,))
        file.create_virtual_dataset("virtual", layout)
    np.testing.assert_equal([read(f"{path}:wide"), read(f"{path}:text")], [[7, 241], [np.nan, 241]])
    for name, cause in {"word": "'N/A', which is not a number", "virtual": "gone.h5"}.items():
        with pytest.raises(BadInput, match=cause):
            read(f"{path}:{name}")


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
    assert values(file, ["mu-a=3"]) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("stop = 2**40", "at line 1"),
        ("[params]\nstop = 1", "params is a table"),
        ("t = [1, 2]", "t is a list"),
        ("a-b = 1\na_b = 2", "a_b twice"),
        ("stop = 1".encode("utf-16"), "not in UTF-8"),
    ],
)
def test_a_file_of_parameters_that_is_wrong_names_the_cause(tmp_path, text, cause):
    with pytest.raises(BadInput, match=cause):
        values(saved(tmp_path, text, "p.toml"), [])
