"""Maps and top lists, from the device to the store and its readers."""

import json

import numpy as np
import pytest
import zarr
from campaigns import EXAMPLES, JOBS, assert_jobs, command, option, run, run_together, workers
from launching import Compiled
from slicewise.cli.output.report import render
from slicewise.kernels import Max, Min, Sum, Sweep, WorkloadError, emit, keep_max, keep_min
from slicewise.kernels.errors import ResultError
from slicewise.kernels.language.maps import add_cells, maps_among
from slicewise.kernels.language.totals import entries
from slicewise.storage import Damaged, read_results
from slicewise.storage.store import Store
from slicewise.storage.verify import find_damage
from slicewise.tasks import CampaignFailed
from workloads import jobs

SHORT = {"slice": "100ms", "launch": "2ms"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    store = tmp_path_factory.mktemp("maps") / "s.zarr"
    run(f"{JOBS}:sweep", store, {"stop": 5000})
    return store


@pytest.mark.parametrize(("shape", "stop"), [("sweep", 3 * 10**6), ("chains", 9000), ("simulation", 4000)])
@pytest.mark.slow
def test_they_are_the_same_on_two_devices_and_after_a_kill(store, two_devices, shape, stop):
    killed = []

    def kill_once(checkpoint):
        if not killed:
            killed.extend(workers())
            for worker in killed:
                worker.kill()

    params = {"stop": stop // 2, "rounds": 20}
    run_together(f"{JOBS}:{shape}", store, params, device=two_devices, on=kill_once, **SHORT)
    status = run(f"{JOBS}:{shape}", store, {**params, "stop": stop}, extend=True, device=two_devices, **SHORT)
    assert killed and status.state == "done" and status.reason is None
    assert_jobs(store, stop if shape == "sweep" else 300 * stop)


def test_an_index_outside_a_map_fails_its_item_and_keeps_all_before_it(store, device):
    with pytest.raises(CampaignFailed, match=r"(?s)Item 4321 .*\(3, \d\) is outside out.cells"):
        run(f"{JOBS}:sweep", store, {"stop": 10**5, "bad": 4321}, device=option(device), audit="50%")
    assert_jobs(store, 4321)


@pytest.mark.slow
def test_a_cell_that_overflows_fails_the_campaign(store, device):
    with pytest.raises(CampaignFailed, match="A cell of the total cells overflowed"):
        run(f"{JOBS}:sweep", store, {"stop": 1000, "heavy": 2**58}, device=option(device))
    assert read_results(store).totals["cells"].min() >= 0


def test_a_cell_that_overflows_between_slices_is_noticed_too():
    total, near = Sum(int, shape=2), np.array([2**62, -(2**62)])
    assert add_cells("m", total, near, near - [1, 0]).tolist() == [2**63 - 1, -(2**63)]
    for more in (near, near - 1):
        with pytest.raises(ResultError, match="overflowed"):
            add_cells("m", total, near, more)


@pytest.mark.slow
def test_zarr_xarray_the_commands_and_the_report_show_them(finished):
    expected, root = jobs.model(5000), zarr.open_group(finished, mode="r")
    dataset, printed = read_results(finished).to_xarray(), command("results", finished).stdout
    for found in (root["totals"], dataset):
        assert np.array_equal(found["weights"][...], expected["weights"])
        assert np.array_equal(found["cells"][...], expected["cells"])
        assert np.array_equal(found["least"][...], [best.value for best in expected["least"]])
        assert np.array_equal(found["best_item"][...], [best.item for best in expected["best"]])
    assert root["totals/weights"].nchunks == 2
    assert f"3 x 5 cells that sum to {expected['cells'].sum()}" in printed and "and 10 more" in printed
    totals = json.loads(command("results", finished, "--json").stdout)["totals"]
    assert totals["cells"] == expected["cells"].tolist() and totals["weights"].startswith("600000 cells")
    assert totals["best"] == [vars(best) for best in expected["best"]]
    page = render(Store(finished))
    assert "Map cells" in page and f"{expected['least'][4].value} at item" in page


def test_a_damaged_chunk_is_read_from_its_twin_and_repaired(finished):
    exact = sorted((finished / "_slicewise" / "maps").iterdir())
    sound = {file: file.read_bytes() for file in (exact[0], finished / "totals" / "weights" / "c.1")}
    for file in sound:
        file.unlink()
    assert len(find_damage(Store(finished))) == 2
    assert np.array_equal(read_results(finished).totals["cells"], jobs.model(5000)["cells"])
    replica = exact[1].read_bytes()
    exact[1].write_bytes(replica[::-1])
    with pytest.raises(Damaged):
        read_results(finished)
    exact[1].write_bytes(replica)
    assert command("verify", finished, "--repair").returncode == 0
    assert {file: file.read_bytes() for file in sound} == sound


@pytest.mark.slow
def test_the_dose_has_the_spread_that_theory_gives(store, device):
    """With isotropic scattering, the mean square distance to absorption is 2 / (mu_a * (mu_a + mu_s))."""
    run(EXAMPLES / "dose.py", store, {"photons": 40_000, "voxels": 128, "edge": 6}, device=option(device))
    dose = read_results(store).totals["dose"] / 40_000
    squares = ((np.arange(128) - 63.5) * 6 / 128) ** 2
    spread = sum(dose.sum(axis=others) @ squares for others in ((0, 1), (0, 2), (1, 2)))
    assert dose.sum() == pytest.approx(1, abs=1e-3) and spread == pytest.approx(2 / 11, rel=0.02)


def rise(n, p, out):
    keep_max(out.rising, n)
    keep_min(out.level, 5)
    if n % 50_000 == 1:
        keep_max(out.rare, np.nan if n == 50_001 else n / 2)
    emit(out, n)


@pytest.mark.slow
def test_a_top_list_copes_with_rising_scores_ties_and_few_offers(device):
    totals = {"rising": Max(int, top=3), "level": Min(int, top=3), "rare": Max(float, top=9)}
    compiled = Compiled(
        Sweep(rise, items=range(150_000), totals=totals, records={"n": int}), device, None, 2**16
    )
    found = compiled.run(cuts=[2, 70_000])
    items = {name: [-item for _, item in entries(part)] for name, part in found.parts.items()}
    assert items == {"rising": [149_999, 149_998, 149_997], "level": [0, 1, 2], "rare": [50_001, 100_001, 1]}
    assert np.array_equal(found.records["n"], np.arange(150_000))


@pytest.mark.parametrize(
    ("declare", "said"),
    [
        (lambda: Sum(float, shape=(4, 4)), "needs a positive `resolution`"),
        (lambda: Sum(int, shape=4, resolution=0.5), "The others are exact"),
        (lambda: Sum(int, shape=(4, 0)), "positive integers"),
        (lambda: Max(int, top=0), "from 1 to 10,000 places"),
        (lambda: maps_among({"m": Sum(int, shape=(513, 512, 512))}), "the limit is 134,217,728"),
    ],
)
def test_a_wrong_declaration_is_refused(declare, said):
    with pytest.raises(WorkloadError, match=said):
        declare()
