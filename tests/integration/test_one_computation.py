"""Every process of a campaign computes the same thing into the same store, or stops."""

import importlib
import math
import textwrap
import warnings
from dataclasses import replace

import numpy as np
import pytest
import xarray
from campaigns import STEADY, assert_steady, option, run, session, workers
from slicewise.kernels import WorkloadError
from slicewise.kernels.declaration.identity import code_in_format_1
from slicewise.kernels.declaration.parameters import Field
from slicewise.storage import StoreError, read_results, read_status
from slicewise.storage.errors import Replaced
from slicewise.storage.store import Store
from slicewise.tasks.errors import BadInput, CampaignFailed
from slicewise.tasks.planning.inputs import read_input
from slicewise.tasks.planning.plan import make_plan
from slicewise.tasks.planning.request import Request

HEAD = """\
import math, pathlib, random, time
from dataclasses import dataclass, field
import numba, numpy as np
from slicewise.kernels import *
"""


@pytest.fixture
def write(tmp_path):
    def written(source, name="mine.py"):
        (tmp_path / name).write_text(HEAD + textwrap.dedent(source))
        return tmp_path / name

    return written


CONVERTING = """
    @dataclass
    class Params:
        stop: int = 2
        angle: float = 45.0
        seed: int = -1
        squares: np.ndarray = field(init=False)
        def __post_init__(self):
            self.angle, self.squares = math.radians(self.angle), np.arange(9) ** 2.0
    def visit(n, p, out):
        emit(out, p.angle + p.squares[n], p.seed)
    workload = Sweep(visit, params=Params, items=lambda p: range(p.stop), extend="stop",
                     records={"a": float, "seed": int})
"""


@pytest.mark.slow
def test_a_conversion_is_made_once_in_every_process_and_run(write, store):
    run(file := write(CONVERTING, "mine.PY"), store, {"angle": 90})
    assert run(None, store).state == "done"
    run(file, store, {"angle": 90, "stop": 4}, extend=True)
    assert read_results(store).records["a"].tolist() == [math.pi / 2 + n**2 for n in range(4)]


@pytest.mark.slow
def test_a_seed_that_is_drawn_is_drawn_once(write, store):
    drawing = "self.squares, self.seed = np.zeros(9), random.randrange(10**9) if self.seed < 0 else self.seed"
    run(
        write(
            CONVERTING.replace(
                "self.angle, self.squares = math.radians(self.angle), np.arange(9) ** 2.0", drawing
            )
        ),
        store,
    )
    results = read_results(store)
    assert (
        results.records["seed"].tolist() == [results.params["seed"]] * 2 and run(None, store).state == "done"
    )


def test_axes_that_are_drawn_with_no_seed_are_refused(write, store):
    file = write("""
        def visit(point, p, out):
            emit(out, point.x)
        workload = Sweep(visit, items={"x": np.random.uniform(size=3)}, records={"seen": float})
    """)
    with pytest.raises(WorkloadError, match="the coordinates of its axes"):
        run(file, store)
    assert not store.exists()


def test_a_restarted_worker_never_takes_up_an_edit(write, store):
    source = """
        TABLE = np.ones(200_000)  # With so large an array, machine code cannot be cached.
        def visit(n, p, out):
            add(out.total, n * int(TABLE[n % 200_000]))
        workload = Sweep(visit, items=range(10**15), totals={"total": Sum(int)})
    """

    killed = []

    def edit_and_kill(checkpoint):
        if not killed:
            write(source.replace("range(10**15)", "range(5, 10**15 + 5)"))
            killed.extend(worker.kill() for worker in workers())
        elif read_status(store).checkpoints > 3:
            running.stop()

    with session(write(source), store, slice="50ms", on=edit_and_kill) as running:
        assert running.run().history
    results = read_results(store)
    assert results.totals["total"] == results.done * (results.done - 1) // 2 > 0


def test_an_object_that_differs_from_its_file_is_refused(write, store, monkeypatch):
    source = """
        SCALE = 1
        def visit(n, p, out):
            add(out.total, SCALE)
        workload = Sweep(visit, items=range(10), totals={"total": Sum(int)})
    """
    monkeypatch.syspath_prepend(write(source, "changed_in_memory.py").parent)
    module = importlib.import_module("changed_in_memory")
    assert make_plan(Request(module.workload, store)).manifest.total == 10
    module.SCALE = 5
    with pytest.raises(WorkloadError, match="They differ in: SCALE"):
        make_plan(Request(module.workload, store))


@pytest.mark.slow
def test_a_run_adds_nothing_to_a_store_that_was_made_again(tmp_path, store):
    run(STEADY, other := tmp_path / "other.zarr", {"stop": 1000, "every": 3})

    def swap(checkpoint):
        if other.exists():
            store.rename(tmp_path / "deleted.zarr")
            other.rename(store)

    with pytest.raises(Replaced):
        run(STEADY, store, {"stop": 10**12}, slice="20ms", on=swap)
    assert_steady(store, 1000)


READS_A_FILE = """
    @dataclass(frozen=True)
    class Params:
        steps: int = 20
    def fill(step, s, p, stream):
        value = int(pathlib.Path(__file__).with_name("value.txt").read_text())
        s.x[0] = s.x[0] + value + {}
    workload = Simulation([HostPass(fill)], params=Params, steps=lambda p: p.steps, extend="steps",
                          state={{"x": (int, 1)}})
"""


@pytest.mark.slow
@pytest.mark.checked
def test_the_known_piece_catches_what_no_fingerprint_can(write, store, tmp_path, device):
    file, value = write(READS_A_FILE.format(0)), tmp_path / "value.txt"
    value.write_text("1")
    run(file, store, device=option(device))
    run(file, store, {"steps": 30}, extend=True, device=option(device))
    value.write_text("2")
    with pytest.raises(BadInput, match=r"now computes (the )?steps? 0 .*differently"):
        run(file, store, {"steps": 40}, extend=True, device=option(device))
    assert read_results(store).state["x"].tolist() == [30]
    run(file, store, {"steps": 40}, extend=True, accept_code=True, device=option(device))
    assert read_results(store).state["x"].tolist() == [50]


@pytest.mark.slow
@pytest.mark.checked
def test_work_that_differs_between_two_computations_stops_unless_that_is_declared(write, store, tmp_path):
    (tmp_path / "value.txt").write_text("1")
    source = READS_A_FILE.format("time.time_ns() % 10**9")
    with pytest.raises(CampaignFailed, match=r'(?s)gave different results.*allow=\["not deterministic"\]'):
        run(write(source), store)
    assert (read_status(store).state, read_status(store).done) == ("failed", 0)
    assert run(file := write(source.replace("extend=", 'allow=["not deterministic"], extend=')), store).done
    assert run(file, store, {"steps": 30}, extend=True).state == "done"


@pytest.mark.checked
def test_the_known_piece_leaves_no_trace_in_the_results(store, device):
    run(STEADY, store, {"stop": 5000}, device=option(device))
    (piece,) = Store(store).read().known_pieces.values()
    run(STEADY, store, {"stop": 9000}, extend=True, device=option(device))
    assert piece.digest and list(Store(store).read().known_pieces.values()) == [piece]
    assert_steady(store, 9000)


@pytest.mark.parametrize(
    ("helper", "value", "said"),
    [
        ("@numba.njit('uint8(int64)')\ndef f(x):\n    return x", "f(n)", "ignored the types declared for f"),
        ("", "g(n, k=2)", "ignored the keywords in a call of g"),
    ],
)
def test_a_store_of_format_1_whose_work_may_be_wrong_resumes_with_a_warning(
    write, store, helper, value, said
):
    file = write(
        f"{helper}\ndef visit(n, p, out):\n    g = lambda x, k=1: x * k\n    add(out.t, {value})\n"
        "workload = Sweep(visit, items=range(9), totals={'t': Sum(int)})"
    )
    plan = make_plan(Request(file, store))
    head = plan.first_head()
    manifest = replace(head.manifest, code=code_in_format_1(plan.bound))
    Store(store).create(replace(head, format=1, id="", frontier=3, manifest=manifest), {})
    head = Store(store).read()
    (finding,) = make_plan(Request(file, store)).admitting([], head)(head).findings
    assert said in finding.message


PACKED = {"dtype": "int16", "scale_factor": 0.25, "add_offset": 273.0, "_FillValue": -9999}


@pytest.mark.parametrize("encoding", [PACKED, {"_FillValue": -1.0}], ids=["packed", "filled"])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_input_means_what_xarray_reads(tmp_path, encoding, zarr_format):
    values = [280.5, 281.25, math.nan]
    with warnings.catch_warnings(action="ignore"):
        xarray.Dataset({"t": ("x", values)}).to_zarr(
            tmp_path / "t.zarr", encoding={"t": encoding}, zarr_format=zarr_format
        )
    np.testing.assert_equal(read_input("a", tmp_path / "t.zarr/t", Field("a", is_input=True)), values)


def test_a_mask_becomes_nan_and_among_declared_integers_is_refused():
    masked = np.ma.array([1, 2], mask=[False, True])
    np.testing.assert_equal(read_input("a", masked, Field("a", is_input=True)), [1, math.nan])
    with pytest.raises(BadInput, match="missing values"):
        read_input("a", masked, Field("a", np.dtype(int), is_input=True))


def test_a_simulation_with_until_needs_room_only_until_it_is_first_asked(write, store):
    source = """
        def grow(i, step, s, p, out):
            s.u[i] += 1
        workload = Simulation([Pass(grow, over=4)], state={{"u": (float, 10**6)}}, steps=10**9, frames=["u"], {})
    """
    assert make_plan(
        Request(write(source.format("until=lambda r, p: True, until_every=2")), store), will_write=True
    )
    with pytest.raises(StoreError, match="1,000,000,000 frames"):
        make_plan(Request(write(source.format("")), store), will_write=True)
