"""Text tables as people save them. Each gives its clean twin's values, or is refused with its line and cause."""

import csv
from functools import partial
from itertools import product

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from slicewise.kernels.declaration.parameters import Field
from slicewise.tasks import BadInput
from slicewise.tasks.planning.inputs import read_input, tables

TABLE = [[0.5, -1234.25], [12.0, 3.0], [7.75, 0.001]]
COLUMN = [0.5, 12.0, 7.75]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "T.CSV"

    def read(text, columns="", dtype=None):
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_input("a", f"{path}:{columns}", Field("a", dtype and np.dtype(dtype), is_input=True))

    return read


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-1234.25\n12,3\n7.75,1e-3",
        "\ufeff0.5,-1234.25\r\n12,3\r\n\r\n  \r\n7.75,0.001\r\n\r\n",
        "x\ty (\u00b5m)\r\n0.5\t-1234.25\r\n12\t3\r\n7.75\t0.001\r\n".encode("utf-16"),
        "sep=;\nH\u00f6he;y\n0,5;-1234,25\n12;3\n7,75;1,00E-03\n".encode("cp1252"),
        'x,y\n"0,5","-1234,25"\n"12", "3"\n"7,75","0,001"',
        "Run 5 of 2024-03-01,,\n,,\n,x,y\n,0.5,-1234.25\n,12,3\n,7.75,.001\n# End of data,,",
        "Gain,2.5\nRate,1000\n2theta,counts\n0.5, -1234.25,\n12, +3,\n7.75, 0.001,\n",
        "By,Alice\nOn,Monday\n\nx,y\n0.5,-1234.25\n12,3\n7.75,0.001",
        "Lamp test\nPixels: 3\n>>>>>Start<<<<<\n0.5\t-1234.25\n12\t3\n7.75\t0.001\n",
        "# x y\r  5.0D-01  -1.23425D+03\r 12.  3 \r\r% more\r7.75  1d-3\r",
        "0,5 \u22121234,25\n12 3\n7,75 0,001",
        "0,5;-1234,25\n12;3\n7,75;0,001",
        '"x\n(mm)","y\n(s)"\n0.5,-1234.25\n#9,9\n12,3\n#-----\n7.75,0.001\n\x1a',
        "0.5,-1234.25\n12,3\n7.75,0.001".encode("utf-32"),
        pytest.param("# setting\n" * 9000 + "0.5,-1234.25\n12,3\n7.75,0.001", id="long comments"),
        "x|y\n0.5|-1234.25\n12|3\n7.75|0.001",
    ],
)
def test_a_table_as_it_is_saved_equals_its_clean_twin(read, text):
    assert read(text).tolist() == TABLE


@pytest.mark.parametrize(
    ("text", "columns", "expected"),
    [
        ('when,x,who,y\n2024-01-01 10:00,0.5,A B,-1234.25\nx,12,,3\n,7.75,"C, D",0.001', "x,y", TABLE),
        ("Title\nY;X\n# kg;s\n-1234,25;0,5\n3;12\n0,001;7,75\n", "x, y", TABLE),
        ("H\u00f6he;who\n0,5;A\n12;B\n7,75;C\n".encode("cp1252"), "H\u00d6HE", COLUMN),
        ("# x against n\n# n t x\n1 2 0.5\n2 3 12\n3 4 7.75", "x", COLUMN),
        ('#,"x, in m"\n1,0.5\n2,12\n3,7.75', "x, in m", COLUMN),
        ("time,400\n1,0.5\n2,12\n3,7.75", "400", COLUMN),
        ("who,x\nA #1,0.5,\npossum,12,\nsummer,7.75,", "x", COLUMN),
        ("2024-01-02\nwho,x\n# ,kg\nA,0.5\nB,12\nC,7.75\n# Total: 20.25", "x", COLUMN),
        ("t,T\n1,0.5\n2,12\n3,7.75", "T", COLUMN),
        ("Length\n0,5\n12\n7,75", "length", COLUMN),
        ("1 ,2\n3 ,4", "", [[1, 2], [3, 4]]),
        ("x,y\n1,2\n3,4", "x,y", [[1, 2], [3, 4]]),
        ("Channel 1\r\r\n0.5\r\r\n12\r\r\n7.75\r\r\n", "", COLUMN),
        ("Lamp test\n\nvolts\n0.5\n# moved\n12\n7.75\n\n", "", COLUMN),
        ("0.5,12,7.75", "", COLUMN),
        ("1 200\t\n3 400\t", "", [[1, 200], [3, 400]]),
        ("1.234,5.678\n1.000,2.000", "", [[1.234, 5.678], [1, 2]]),
    ],
)
def test_columns_are_chosen_by_name_and_a_single_one_is_a_vector(read, text, columns, expected):
    assert read(text, columns).tolist() == expected


@pytest.mark.parametrize(
    ("text", "columns", "cause"),
    [
        ("", "", "no line begins with a number"),
        ("x,y\n", "x", "no rows"),
        ("x,y\n1.5,2\n3", "", "line 3, the row .* length"),
        ("x,y\n1.5,2\n3,4,5\n6,7", "", "line 3, the row .* length"),
        ("x,y\n1.5,2,\n3,4,5\n6,7,", "", "line 3, '5' is in a column with no name"),
        ("x,y\n1.5,2\n,4\n5,6", "", "line 3, '' is not"),
        ("x,y\n1.5,2\n3,n/a\n5,6", "", "line 3, 'n/a' is not a number"),
        ("x,y\n#DIV/0!,2\n3.5,4", "", "line 2, '#DIV/0!'"),
        ("x,y\n1.5,2\n#N/A,#N/A", "", "line 3, '#N/A'"),
        ("x,y\n1.5,2\n#Num!,4\n#n/a,5", "", "line 3, '#Num!'"),
        ("x,y\n1.5,2\n####,4", "", "line 3, '####'"),
        ("x,y\n1.5,2\n#N/D,3\n#\u00a1VALOR!,4", "", "line 3, '#N/D'"),
        ("x;y\nbroken;broken\n1;2", "", "line 2, 'broken'"),
        ("x;y\n\nn.d.;n.d.\n1;2", "", "line 3, 'n.d.'"),
        ("1.2.3\n4.5", "", "line 1, '1.2.3'"),
        ("x\nabout 0.5\n4.5", "", "line 2, 'about 0.5'"),
        ("volts\nOVERLOAD\n2\n3", "", "line 2, 'OVERLOAD'"),
        ("x\n1.5\n\n2.5\n3.5", "", "line 3, '' is not"),
        ('x\n1\n2\n""', "", "line 4, all the cells are empty"),
        ("who,x\nA,1\n,\nB,2", "x", "line 3, all the cells are empty"),
        ("1.5, 2\r\n, \r\n3, 4", "", "line 2, all the cells are empty"),
        ("x,y\n1.5,2\nx,y\n3,4", "", "line 3, 'x'"),
        ("x,y\n1.5,2\nTotal,2", "", "line 3, 'Total'"),
        ("1.0 0.5E-04\n2.0 0.5-104", "", "line 2, .*exponent"),
        ("0.5\t12 101.3\n1.0\t13 100.9", "", "line 1, '12 101.3'"),
        ("1\n0xffffffffffffffff", "", "line 2, '0xf"),
        ("x;y\n1.234;5\n2.500;6", "", "line 2, 1.234 may have decimals or thousands"),
        ("x\ty\n1,234\t5", "", "line 2, 1,234 may have decimals or thousands"),
        ("x;y\n0,5;1\n0.5;2", "", "line 3, .* decimal mark"),
        ("x;y\n0,5;1\n1.234,5;2", "", "line 3, '1.234,5'"),
        ("Length, mm\n1,5\n2,25", "", "line 2, 1,5 could be one number or two"),
        ("Length, mm\n1,5\n2,25", "Length, mm", "could be one number or two"),
        ("1.234,5\n999,25", "", "could be one number or two"),
        (",x,y\n0,1.5,2\n1,2.5,3", "", "line 1, a column has no name"),
        ("x,y,z\n1.5,2,\n3,4,", "", "line 1, a column has no name or no values"),
        ("when,x\n2024-01-01,1\n2024-01-02,2", "", "name the columns"),
        ("0,1\n0.5,1.5\n2.5,3.0", "", "labels from pandas"),
        ('"x" "y"\n"1" 0.5 2\n"2" 1.5 3', "", "labels from pandas or R"),
        ("     x    y\n0  1.5  2.0\n1  3.0  4.0", "", "line 1, .* labels from pandas"),
        ('x,y\n"1,234",2\n3,987', "", "line 2, 1,234 may have decimals or thousands"),
        ("x\n1 234,5\n2 345,5", "", "line 1, one name heads rows like 1 234,5"),
        ("x\n1,234.5\n2,345.5", "", "line 1, one name heads"),
        (" 1.5-2.5\n 3.0 4.0\n 5.0 6.0", "", "line 1, '1.5-2.5' may be a damaged row"),
        ("Err:502\n1.5\n2.5", "", "line 1, 'Err:502'"),
        ("0.5,9007199254740993", "", "too many digits"),
        ("mass,y\n1,2", "mas", "It begins 'mass,y"),
        ("X,X\n1,2", "x", "each of the names x once"),
        ("who,x\nA,missing\nB,1.5", "x", "line 2, 'missing'"),
        ("who,x\nA,1\nB,", "x", "line 3, '' is not"),
        ("x,who\n1,A\n2,B,C\n3,D", "x", "line 3, the row .* length"),
        ('x,who\n1,"A\n2,"B\n3,C', "x", "line 2, a quote is not closed"),
        ('"Run\n1.5;2\n3;4"\n5;6\n7;8', "", "line 3, a quote .* joined rows"),
        ("who,x\nA,1\nTotal,1\nStd,0", "x", "line 3, the row may be a total"),
        ("who,x\nB,6\n# of cells,5", "x", "line 3, the row"),
    ],
)
def test_a_table_that_could_be_misread_is_refused_with_the_cause(read, text, columns, cause):
    with pytest.raises(BadInput, match=rf"--input a=.* cannot be read: .*{cause}"):
        read(text, columns)


def test_text_takes_the_declared_type_and_integers_stay_exact(read):
    assert read("9007199254740993\n-1").tolist() == [2**53 + 1, -1]
    assert read("18446744073709551615\n1").tolist() == [2**64 - 1, 1]
    assert read("1,2\n3,4", dtype=int).tolist() == [[1, 2], [3, 4]]
    assert read("0.1\n2", dtype=np.float32).tolist() == [np.float32(0.1), 2]
    assert read("TRUE\nFALSE").tolist() == [1, 0]
    with pytest.raises(BadInput, match="too many digits"):
        read("9007199254740993.0", dtype=int)
    with pytest.raises(BadInput, match="one name heads rows like 1,5"):
        read("length\n1,5\n2,5", dtype=int)


@pytest.mark.parametrize(
    ("number", "dtype"),
    [
        *(
            (number, None)
            for number in ("1e400", "-1.8E+308", "1e-400", "2e-324", "1,5D-0400", "\u22121e99999")
        ),
        *((number, None) for number in ("1" + "0" * 309, "0." + "0" * 330 + "1", "." + "0" * 250 + "1e-99")),
        *(
            ("1e400", "f8"),
            ("1e-400", "i8"),
            ("1e39", "f4"),
            ("1e-46", "f4"),
            ("1e-400", "f4"),
            ("1e39", "c8"),
        ),
    ],
    ids=lambda value: f"{value!s:.12}",
)
def test_a_number_beyond_the_range_of_its_type_is_refused(read, number, dtype):
    with pytest.raises(BadInput, match=r"line 3, .* is beyond the range of"):
        read(f"x;y\n1;2\n3;{number}\n5;6", dtype=dtype)


def test_numbers_at_the_ends_of_the_range_are_kept(read):
    numbers = ["1.7976931348623157e308", "5e-324", "0e400", "-0.0e-400", "inf", "-Infinity", "0"]
    rows = "".join(f"1e400,{number}\n" for number in numbers)
    assert read(f"label,x\n{rows}", "x").tolist() == list(map(float, numbers))
    assert (
        read("3.4e38\n1e-45\n0\ninf", dtype="f4").tolist() == np.float32([3.4e38, 1e-45, 0, np.inf]).tolist()
    )


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", " "])
@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_row_of_only_nan_from_pandas_is_never_skipped(read, separator, width, quoting):
    for row, has_header in product(range(4), (True, False)):
        frame = pandas.DataFrame(np.arange(4 * width).reshape(4, width) + 0.5, columns=list("xyz"[:width]))
        frame.iloc[row] = np.nan
        saved = partial(frame.to_csv, sep=separator, header=has_header, index=False, quoting=quoting)
        with pytest.raises(BadInput, match=f"line {row + 1 + has_header}, all the cells are empty"):
            read(saved())
        np.testing.assert_equal(read(saved(na_rep="nan")).reshape(4, width), frame.to_numpy())


def test_later_blocks_are_held_to_the_first(read, monkeypatch):
    monkeypatch.setattr(tables, "BLOCK_LENGTH", 2**13)
    rows = "1;2\n" * 5000
    assert read(f"x;y\n{rows}\n# note\n0,5;3\n{rows}").sum(0).tolist() == [10000.5, 20003]
    for text, cause in [
        (f"x;y\n{rows}\n# note\n1;\n{rows}", "line 5004, ''"),
        (f"{rows};\n{rows}", "line 5001, all the cells"),
        (f"0,5;1\n{rows}0.5;1", "line 5002, .* decimal mark"),
        (f"{rows}1,234;1", "line 5001, 1,234 may have"),
        (f"9007199254740993;1\n{rows}0.5;1", "too many digits"),
    ]:
        with pytest.raises(BadInput, match=cause):
            read(text)


@given(
    arrays(np.float64, array_shapes(min_dims=2, max_dims=2, min_side=2)),
    st.sampled_from([",", ", ", ";", "\t", "|", " ", "   "]),
    st.sampled_from(".,"),
    st.sampled_from(["", "{}\n", "Results\n\n{}\n", "# {}\n"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_any_floats_come_back_bit_for_bit(read, table, separator, mark, top, end):
    text = end.join(separator.join(f"{x:.17e}" for x in row) for row in table)
    text = text if "," in separator else text.replace(".", mark)
    header = separator.join(f"col{n}" for n in range(table.shape[1]))
    np.testing.assert_equal(read(top.format(header) + text).tolist(), table.tolist())
