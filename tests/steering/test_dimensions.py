"""Named dimensions, coordinates and the frames' steps, as xarray, exports and the report show them."""

import base64
import re
from dataclasses import replace

import numpy as np
import pytest
import xarray
from campaigns import WORKLOADS, run, session
from faults import spoil
from slicewise.cli.output import charts, report
from slicewise.kernels import Chains, Histogram, Pass, Simulation, Sum, Sweep, WorkloadError
from slicewise.kernels.declaration.workload import bind
from slicewise.storage import export, read_results
from slicewise.storage.arrays import zarr_metadata
from slicewise.storage.store import Store
from slicewise.tasks import verify

WALKERS = np.arange(50) / 2


def pictures(store):
    found = re.findall(r'base64,([^"]*)" alt="([^"]*)"', report.render(Store(store)))
    return {title: base64.b64decode(content).decode() for content, title in found}


@pytest.mark.slow
def test_xarray_sees_the_same_labels_in_the_store_in_the_results_and_in_an_export(old, tmp_path):
    results = read_results(old)
    ours = results.to_xarray()
    assert (ours.x_state.dims, ours.x_frames.dims) == (("walker",), ("frame", "walker"))
    assert ours.x_state.sel(walker=1.5) == results.state["x"][3]
    assert ours.jumps.sel(residue=2) == results.totals["jumps"][2] and ours.residue.dtype == np.int64
    assert ours.x_frames.frame_step.values.tolist() == results.frames["x"].steps.tolist() == [7, 14]
    assert ours.step.dims == ("record",)
    for group, name, mine in (
        ("state", "x", "x_state"),
        ("frames", "x", "x_frames"),
        ("totals", "jumps", "jumps"),
    ):
        assert xarray.open_zarr(old, group=group, chunks=None)[name].equals(ours[mine])
    export(old, tmp_path / "a.npz")
    assert np.array_equal(np.load(tmp_path / "a.npz")["walker"], WALKERS)
    export(old, tmp_path / "a.nc")
    with xarray.open_dataset(tmp_path / "a.nc") as exported:
        assert exported.equals(ours)


def test_damaged_coordinates_are_found_and_written_again_without_computing(old):
    keys = {"state/walker/c.0", "frames/walker/c.0", "frames/frame_step/c.0", "totals/residue/c.0"}
    for key in keys:
        spoil(old / key, "flip")
    assert {damage.key for damage in verify(old)} == keys
    assert verify(old, repair=True, workload="no such file.py") == []
    assert read_results(old)._head.finished


def test_the_steps_of_frames_go_on_into_further_chunks(old, monkeypatch):
    monkeypatch.setattr(zarr_metadata, "STEPS_IN_A_CHUNK", 1)
    Store(old).publish()
    assert xarray.open_zarr(old, group="frames", chunks=None).frame_step.values.tolist() == [7, 14]


def test_labels_may_be_edited_after_the_campaign_is_done(old, tmp_path):
    source = (
        (WORKLOADS / "drift.py")
        .read_text()
        .replace('"walker"', '"ant"')
        .replace("walkers) / 2", "walkers) * 3")
    )
    (tmp_path / "drift.py").write_text(source)
    assert session(f"{tmp_path}/drift.py:simulation", old).finish_if_done()
    state = xarray.open_zarr(old, group="state", chunks=None)
    assert state.x.sel(ant=9) == read_results(old).state["x"][3] and "walker" not in state
    assert verify(old) == []


def test_the_report_plots_records_against_the_step_and_arrays_against_their_coordinates(old):
    drawn = pictures(old)
    assert list(drawn)[3:] == ["Map jumps", "Last frame of x, after 14 steps", "x against step"]
    assert "residue" in drawn["Map jumps"] and "walker" in drawn["Last frame of x, after 14 steps"]


def test_the_report_samples_a_long_table_and_keeps_its_rows_together(old, monkeypatch):
    monkeypatch.setattr(report, "MOST_POINTS", 6)
    rows, columns = report._sampled_records(Store(old), Store(old).read())
    assert len(rows) == 6 and np.array_equal(columns["step"], rows)
    assert np.array_equal(columns["x"], read_results(old).records["x"][rows])
    assert "x against step, in 6 of 20 records" in pictures(old)


def test_a_picture_takes_uneven_coordinates_and_any_values():
    values = np.array([[[1.0, np.nan, 1e308], [np.inf, -1e308, 2.0]]])
    drawing = charts.frame(values, ("one", "height", "width"), {"width": np.array([5, 1, 200])})
    text = base64.b64decode(drawing.partition(",")[2]).decode()
    assert all(word in text for word in ("<image", "height", "width", "200"))


@pytest.mark.slow
def test_the_state_of_chains_has_the_lane_before_its_own_dimensions(store, tmp_path):
    labels = 'dims={"visits": "door"}, coords={"door": [10, 20, 30]}, extend='
    (tmp_path / "walks.py").write_text((WORKLOADS / "walks.py").read_text().replace("extend=", labels))
    run(f"{tmp_path}/walks.py:workload", store, {"lanes": 5, "steps": 90})
    visits = xarray.open_zarr(store, group="state", chunks=None).visits
    assert np.array_equal(visits.sel(door=20), read_results(store).state["visits"][:, 1])
    assert visits.dims == ("lane", "door") and "lane against step" in pictures(store)


def nothing(index, step, s, p, out):
    pass


PLATE = Simulation(
    [Pass(nothing)],
    state={"u": (float, (2, 3)), "v": (float, 3), "long": (bool, 70_000)},
    totals={"heat": Sum(int, shape=3), "sizes": Histogram(4)},
    records={"time": float},
    steps=1,
)


@pytest.mark.parametrize(
    ("dims", "coords", "said"),
    [
        (["y", "x"], None, "`dims` names the dimensions"),
        ({"w": "x"}, None, "w, which is neither in the state nor a map"),
        ({"sizes": "x"}, None, "neither in the state nor a map"),
        ({"u": "x"}, None, r"its shape is \(2, 3\)"),
        ({"u": ("y", 3)}, None, "takes names"),
        ({"u": ("x", "x")}, None, "is taken"),
        ({"u": ("x", "y"), "heat": "x"}, None, "length 3 in heat, and 2 in another"),
        ({"u": ("y", "x"), "heat": "X"}, None, "is taken"),
        *(({"v": name}, None, "is taken") for name in ("u", "time", "frame", "sizes_bin", "u_axis0")),
        ({"v": "a/b"}, None, "valid in Python"),
        ({"v": "x"}, {"y": [1, 2, 3]}, "no dimension in `dims`"),
        ({"v": "x"}, {"x": [1, 2]}, "length 3, and 2 coordinates"),
        ({"v": "x"}, {"x": ["a", "b", "c"]}, "array of numbers"),
        ({"long": "x"}, {"x": range(70_000)}, "Leave it out of `coords`"),
    ],
)
def test_wrong_labels_are_refused(dims, coords, said):
    with pytest.raises(WorkloadError, match=said):
        bind(replace(PLATE, dims=dims, coords=coords), {}, {})


def test_every_shape_takes_labels():
    labels = {"totals": {"heat": Sum(int, shape=2)}, "dims": {"heat": "x"}, "coords": {"x": range(4, 6)}}
    sweep = Sweep(lambda n, p, out: None, items=range(3), **labels)
    chains = Chains(lambda lane, s, p, out: None, nothing, lanes=2, steps=1, state={"a": int}, **labels)
    assert bind(sweep, {}, {}).coords == bind(chains, {}, {}).coords == {"x": [4, 5]}
