"""Steps that are plain functions, which launch kernels and read the state."""

import itertools
import runpy
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("cuda.core")

from campaigns import EXAMPLES, WORKLOADS, run, session
from numba import cuda
from slicewise.kernels import Kernel, Simulation, WorkloadError
from slicewise.kernels.declaration.identity import code_of
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.errors import ResultError
from slicewise.kernels.loading.kept import KeptCode
from slicewise.kernels.shapes.simulation.kernel_passes.host_steps import OuterVariables
from slicewise.storage import read_results, read_status
from slicewise.tasks import BadInput, CampaignFailed, fork, verify
from workloads import steered

STEERED = str(WORKLOADS / "steered.py")
BRIEF = {"slice": 0.05, "launch": 0.005}


def rounds(kernel_device):
    """Enough for some slices in each launch."""
    return 6000 if kernel_device == "cpu" else 50_000_000


def run_until(is_there, workload, store, params, device):
    """Stops at the first checkpoint within a step of which that holds."""

    def stop_if_there(checkpoint):
        if (launch := read_status(store).paused_launch) and is_there(launch):
            running.stop()

    with session(workload, store, params, on=stop_if_there, device=device, **BRIEF) as running:
        assert running.run().state == "interrupted"


def rows(results):
    return list(zip(*(column.tolist() for column in results.records.values()), strict=True))


def is_second_stir(launch):
    return (launch.kernel, launch.blocks) == ("stir", 2)


@pytest.mark.slow
@pytest.mark.main_use
def test_a_step_is_stopped_within_a_launch_and_replayed_with_each_output_once(kernel_device, store):
    params = {"rounds": rounds(kernel_device)}
    lines, records, xs = steered.model(params["rounds"], 2)
    run_until(is_second_stir, STEERED, store, params, kernel_device)
    stopped = read_results(store)  # On a busy GPU, it may have ended the first step before it stopped.
    assert list(stopped.text)[:8] == lines[:8] and rows(stopped) == records[: 5 * stopped.done]
    assert kernel_device != "cpu" or not stopped.records.rows
    run(STEERED, store, params, device=kernel_device, **BRIEF)
    results = read_results(store)
    assert (list(results.text), rows(results), results.state["x"].tolist()) == (lines, records, xs)
    assert results.frames["x"][1].tolist() == xs and verify(store) == []


@pytest.mark.slow
def test_a_fork_goes_on_with_the_variables_of_its_kernels(kernel_device, store, tmp_path):
    run(STEERED, store, {"rounds": 3, "steps": 1}, device=kernel_device)
    fork(store, tmp_path / "fork.zarr", {"steps": 2})
    run(STEERED, tmp_path / "fork.zarr", device=kernel_device)
    assert rows(read_results(tmp_path / "fork.zarr")) == steered.model(3, 2)[1][5:]


@pytest.mark.slow
def test_a_replay_that_takes_another_course_fails_at_that_line(kernel_device, store, monkeypatch):
    params = {"rounds": rounds(kernel_device), "steps": 1}
    run_until(is_second_stir, STEERED, store, params, kernel_device)
    monkeypatch.setenv("STEERED_SALT", "1")
    with pytest.raises(CampaignFailed, match=r"(?s)another course.*stir\[blocks, 2\].*\(launch stir\)"):
        run(STEERED, store, device=kernel_device, **BRIEF)
    monkeypatch.delenv("STEERED_SALT")
    run(STEERED, store, device=kernel_device, **BRIEF)
    assert rows(read_results(store)) == steered.model(params["rounds"], 1)[1]


@pytest.mark.slow
def test_a_step_of_many_short_launches_is_saved_between_two_and_can_finish(kernel_device, store):
    count = 1500 if kernel_device == "cpu" else 20_000
    run_until(
        lambda launch: launch.pass_number > 1100, f"{STEERED}:short", store, {"rounds": count}, kernel_device
    )
    assert run(f"{STEERED}:short", store, device=kernel_device, **BRIEF).done == 2
    results, sums = read_results(store), list(itertools.accumulate([*range(count)] * 2))
    assert rows(results) == [(n % count, 0 if n % 50 else sums[n]) for n in range(2 * count)]
    assert list(results.text) == [*map(str, range(count))] * 2 and set(results.state["x"]) == {sums[-1]}


@pytest.mark.slow
def test_the_arrays_are_read_and_assigned_to_as_in_numpy(kernel_device, store):
    run(f"{STEERED}:assignments", store, device=kernel_device)
    expected = {name: np.zeros(shape, dtype) for name, (dtype, shape) in steered.ARRAYS.items()}
    steered.assign(SimpleNamespace(**expected))
    found = read_results(store).state
    assert {name: found[name].tolist() for name in expected} == {
        n: one.tolist() for n, one in expected.items()
    }
    assert found["found"].tolist() == [expected["a"][2, 1], expected["b"][0, 1]]


@pytest.mark.slow
def test_a_launch_fails_before_what_the_function_went_on_to_do(kernel_device, store):
    with pytest.raises(CampaignFailed, match="kernel insist: an assertion"):
        run(f"{STEERED}:failing", store, device=kernel_device)
    assert list(read_results(store).text) == ["before"]


@pytest.mark.slow
def test_a_host_pass_is_in_order_with_the_kernel_passes_around_it(kernel_device, store):
    if kernel_device != "cpu":
        pytest.importorskip("cupy")
    run(f"{STEERED}:beside_a_host_pass", store, {"rounds": 0, "steps": 600}, device=kernel_device)
    assert set(read_results(store).state["x"]) == {sum(n << 600 - n for n in range(600)) % 2**32}


@pytest.mark.slow
def test_endless_short_steps_reach_checkpoints(kernel_device, store):
    workload, params = f"{STEERED}:only_short_passes", {"rounds": 0, "steps": 2**31}
    with session(
        workload, store, params, on=lambda _: running.stop(), device=kernel_device, **BRIEF
    ) as running:
        done = running.run().done
    assert done and set(read_results(store).state["x"]) == {sum(range(done)) % 2**32}


@pytest.mark.gpu
def test_a_launch_goes_on_in_a_worker_whose_host_pass_has_not_loaded_its_printing_module(store):
    pytest.importorskip("cupy")
    workload, params = f"{STEERED}:after_a_printing_module", {"rounds": 10 * rounds("cuda:0"), "steps": 1}
    run_until(lambda launch: launch.threads, workload, store, params, "cuda:0")
    assert run(workload, store, device="cuda:0").state == "done" and read_results(store).text.calls == 6


@pytest.mark.slow
def test_the_example_gives_the_exact_solution_with_longer_steps_as_it_decays(kernel_device, store, tmp_path):
    cells = 32 if kernel_device == "cpu" else 4096
    params = {"cells": cells, "interval": 0.25, "steps": 2}
    run(str(EXAMPLES / "burgers.py"), store, params, device=kernel_device)
    # At the time 1/2, what began at `a` is at a + sin(2 pi a) / 2, unless the shock at 1/2 has taken it.
    results, began = read_results(store), np.linspace(0, 0.2, 10_000)
    speeds = np.sin(2 * np.pi * began)
    exact = np.interp((np.arange(cells // 2) + 0.5) / cells, began + speeds / 2, speeds)
    np.testing.assert_allclose(results.state["u"], [*exact, *-exact[::-1]], atol=2 / cells)
    assert results.records["time_steps"][1] < results.records["time_steps"][0]
    runpy.run_path(str(EXAMPLES / "burgers.py"))["plot"](results, tmp_path / "burgers.png")
    assert (tmp_path / "burgers.png").read_bytes().startswith(b"\x89PNG")


@cuda.jit
def scale(values, by):
    values[cuda.grid(1)] *= by
    print("scaled by", by)


jitted = Kernel(scale)


def scaling(step, s, p, out):
    jitted[1, 2](s.x[:, 0], 3)
    jitted[1, 2](s.x[1], 0.5)
    jitted[1, 2](s.x[:, 0], 2)


@pytest.mark.slow
def test_a_cuda_jit_kernel_is_compiled_for_each_kind_of_arguments(kernel_device, store):
    run(Simulation(scaling, state={"x": np.array([[1.0, 2], [3, 4]])}, steps=1), store, device=kernel_device)
    results = read_results(store)
    assert results.state["x"].tolist() == [[6, 2], [9, 2]]
    assert list(results.text) == [f"scaled by {by}" for by in ("3", "3", "0.500000", "0.500000", "2", "2")]


def test_a_copy_of_the_code_has_its_kernels():
    bound = bind(steered.workload, {"rounds": 1}, {})
    copy = bind(KeptCode.of(bound, code_of(bound).digests).load(), {"rounds": 1}, {})
    assert [one.name for one in copy.launched] == ["halve", "stir"]


MISTAKES = {
    "halve[1, 1](s.x, 1)": "halve takes 1 arguments",
    "[stir[1, 1](s.x, 0, salt) for salt in (1, 2, -1)]": "-1, which is outside its range",
    "halve[0, 1](s.x)": "`grid` must be",
    "halve[1, 1, 64](s.x)": r"kernel\[grid, block, 0, shared_bytes\]",
    "halve[1, 1](s.x[::2])": "not in row order",
    "halve[1, 1](np.ones(1, np.uint32))": "not on the device",
    "Kernel('k', source='')[1, 1]()": "Make it outside the step",
    "s.x = s.left": "cannot be replaced",
    "p.time = 1": "p.time cannot be changed",
    "s.x.flat = 7": "cannot be set",
    "np.random.default_rng(3).shuffle(s.x.reshape(3, 2))": "rng.permutation",
    "s.x.sort()": "read-only",
    "np.copyto(s.x[::2], 1)": "read-only",
    "s.x[0].fill(1)": "is a number",
    "stir[1, 1](s.x, 0, s.x[..., 0])": r"give its `.get\(\)`",
    "out.total": "can only `emit` and `finish`",
}


@pytest.mark.slow
@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_is_named_with_its_line(kernel_device, store, tmp_path, line):
    (tmp_path / "wrong.py").write_text(
        "import numpy as np\nfrom slicewise.kernels import *\n"
        f"halve, stir = (Kernel({str(WORKLOADS / 'programs/steered.cu:')!r} + name) for name in ('halve', 'stir'))\n"
        f"def step(n, s, p, out):\n    assert halve and stir\n    {line}\n"
        "workload = Simulation(step, state={'x': (np.uint32, 6), 'left': (np.uint32, 6)}, steps=1)"
    )
    with pytest.raises(CampaignFailed, match=rf"(?s)wrong.py\", line 6.*{MISTAKES[line]}"):
        run(str(tmp_path / "wrong.py"), store, device=kernel_device)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", ["global time; time += 1", "global time; time ^= 1", "times.append(n)", "scratch[0] = 1"]
)
def test_a_step_may_keep_nothing_outside_the_state(kernel_device, store, tmp_path, change):
    (tmp_path / "keeping.py").write_text(
        "import numpy as np\nfrom slicewise.kernels import *\n"
        f"halve = Kernel({str(WORKLOADS / 'programs/steered.cu:halve')!r})\n"
        "time, times, scratch = 0, [], np.zeros(1)\n"
        f"def step(n, s, p, out):\n    {change}\n    halve[1, 1](s.x)\n"
        "workload = Simulation(step, state={'x': (np.uint32, 1)}, steps=2)"
    )
    with pytest.raises(
        CampaignFailed, match=r"A host step has changed (time|times|scratch), which no checkpoint"
    ):
        run(str(tmp_path / "keeping.py"), store, device=kernel_device)
    assert read_status(store).done == 0


@pytest.mark.parametrize(
    ("made", "use"),
    [
        ("np.random.default_rng(1)", "outer.normal()"),
        ("np.random.RandomState(1)", "outer.rand()"),
        ("random.Random(1)", "outer.random()"),
        ("None", "random.random()"),
        ("None", "np.random.rand()"),
        ("itertools.count()", "next(outer)"),
        ("None", "globals().setdefault('new', 1) + new"),
        ("iter([1, 1])", "next(outer)"),
        ("(n for n in range(9))", "next(outer)"),
    ],
)
def test_a_draw_from_outside_the_step_is_a_change(cell, made, use):
    names = cell(f"import itertools, random, numpy as np\nouter = {made}\ndef step():\n    return {use}")
    outer = OuterVariables(SimpleNamespace(passes=[SimpleNamespace(function=names["step"], is_step=True)]))
    outer.check_unchanged()
    names["step"]()
    with pytest.raises(ResultError, match="has changed"):
        outer.check_unchanged()


def test_a_step_needs_a_kernel_and_a_kernel_needs_a_step():
    with pytest.raises(WorkloadError, match="has a host step, and no kernel"):
        bind(Simulation(lambda step, s, p, out: None, state={"x": (int, 1)}, steps=1), {}, {})
    with pytest.raises(WorkloadError, match=r"Unless it is in a Pass.*\(step, s, p, out\)"):
        Simulation([steered.last], steps=1)
    with pytest.raises(WorkloadError, match="only within a host step"):
        steered.halve[1, 1](None)


def test_a_step_cannot_be_async():
    async def step(step, s, p, out):
        steered.halve[1, 1](s.x)

    with pytest.raises(WorkloadError, match="is a plain function"):
        Simulation(step, state=steered.STATE, steps=1)


@pytest.mark.slow
def test_an_edit_of_a_kernel_is_noticed(kernel_device, store, tmp_path, slicewise):
    shutil.copytree(WORKLOADS / "programs", tmp_path / "programs")
    workload = shutil.copy(STEERED, tmp_path)
    status, out, _ = slicewise("check", workload, "-p", "rounds=1", "--arch", "7.5")
    assert status == 0 and "stir can pause." in out
    run(workload, store, {"rounds": 1, "steps": 1}, device=kernel_device)
    with (tmp_path / "programs/steered.cu").open("a") as source:
        source.write("__device__ int more;\n")
    with pytest.raises(BadInput, match=r"the file steered\.cu"):
        run(workload, store, {"rounds": 1, "steps": 2}, extend=True, device=kernel_device)
