"""`slicewise profile`: its judgements against made-up measurements, and its figures against each other."""

import json
from dataclasses import replace

import numpy as np
import pytest
from campaigns import EXAMPLES, STEADY, command, option
from slicewise.kernels.launching.backends.machine import Fill
from slicewise.tasks.profiling import analysis

H100 = Fill(
    registers=40,
    local_bytes=0,
    occupancy=0.75,
    threads=202_752,
    multiprocessors=132,
    float64_cost=2,
    top_hertz=2e9,
)


@pytest.mark.parametrize("disturbed", [0, 0.3, 0.85])
def test_the_clean_figure_ignores_interrupted_samples(disturbed):
    rng = np.random.default_rng(0)
    samples = rng.normal(400, 4, 1000) + (np.arange(1000) < 1000 * disturbed) * rng.uniform(100, 3000, 1000)
    found = analysis.clean(samples)
    assert (found.value, found.disturbed) == pytest.approx((400, disturbed), rel=0.003)
    assert found.spread == pytest.approx(0.01, rel=0.2)


@pytest.mark.parametrize(
    ("fill", "floats", "width", "has_arrays", "said"),
    [
        (H100, {64}, 10**6, False, ""),
        (H100, set(), 96, False, "96 lanes keep 3 of 132 multiprocessors busy"),
        (H100, {32, 64}, 10**6, False, "write np.float32(0.5) for 0.5"),
        (replace(H100, float64_cost=64), {64}, 10**6, False, "costs 64 times as much"),
        (replace(H100, local_bytes=500), set(), 10**6, True, "keeps 500 bytes in local memory"),
        (replace(H100, local_bytes=500), set(), 10**6, False, "spills 500 bytes"),
        (replace(H100, registers=200, occupancy=0.125), set(), 10**6, False, "With 200 registers"),
    ],
)
def test_advice(fill, floats, width, has_arrays, said):
    notes = analysis.advice(fill, frozenset(floats), width, "lanes", has_arrays)
    assert len(notes) == bool(said) and said in "".join(notes)


def test_the_rate_on_another_card_follows_the_measured_curve():
    linear, saturated = {8: 80.0, 16: 160.0, 32: 320.0}, {8: 80.0, 16: 100.0, 32: 100.0}
    assert [analysis.rate_on(linear, n) for n in (4, 24, 128)] == pytest.approx([40, 240, 1280])
    assert analysis.rate_on(saturated, 128) == pytest.approx(100)


def test_a_throttled_clock_is_noticed():
    assert not analysis.clock_advice([1.98e9], 2e9, [])
    assert "1,400 of its 2,000 MHz, because of heat" in analysis.clock_advice([1.4e9], 2e9, ["heat"])[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "total"),
    [([STEADY, "-p", "stop=1e12", "-p", "every=1e6"], 10**12), (["lorenz", "-p", "steps=1e9"], 96 * 10**9)],
    ids=["sweep", "chains"],
)
def test_the_figures_describe_the_campaign_and_leave_nothing_behind(tmp_path, device, arguments, total):
    ended = command("profile", *arguments, "--device", option(device), "--json", cwd=tmp_path)
    found = json.loads(ended.stdout)
    assert found["total"] == total and min(found["rates"]) <= 1.01 * total / found["seconds"] <= 1.03 * max(
        found["rates"]
    )
    assert list(found["scaling"])[-1] == str(found["all_processors"])
    assert len(found["budgets"]) == 4 and found["cost"]["seconds"] > 0 and not list(tmp_path.iterdir())
    assert (found["fill"] is None) == (found["cost"]["cycles"] is None) == (device == "cpu")
    assert ("96 lanes keep 3 of" in "".join(found["advice"])) == (device != "cpu" and "lorenz" in arguments)


@pytest.mark.slow
def test_a_simulation_gets_a_table_and_a_plot(tmp_path, device):
    ended = command(
        "profile", EXAMPLES / "heat.py", "--device", option(device), "--sms", 1, "--plot", tmp_path / "p.png"
    )
    assert all(
        row in ended.stdout for row in ("on 1 of", "one step", "launches of 5 ms", "whole campaign    ")
    ), ended.stderr
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
