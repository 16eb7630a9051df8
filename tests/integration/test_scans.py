"""Scans: named axes within one campaign, and many campaigns side by side."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from campaigns import EXAMPLES, WORKLOADS, checkpoints, command, option, run, snapshot, wait_until
from slicewise.kernels import WorkloadError
from slicewise.kernels.declaration.items import Items
from slicewise.storage import Best, read_results, read_status
from slicewise.storage.exporting.dataset import _on_grid
from slicewise.tasks import BadInput, CampaignFailed
from workloads.scan import TEMPERATURES

SCAN, DOUBLING = (f"{WORKLOADS / 'scan.py'}:{name}" for name in ("scan", "doubling"))


def test_a_scan_opens_with_its_coordinates(store, device):
    run(SCAN, store, device=option(device))
    results = read_results(store)
    found = results.to_xarray()
    assert found.value.dims == ("T", "field", "replica") and found.field.values.tolist() == [8, -2, 4]
    assert np.array_equal(found["T"], TEMPERATURES) and found.replica.values.tolist() == [10, 12, 14, 16]
    assert (found.value == found["T"] * found.field + found.replica).all()
    assert (found.replica_records == found.replica).all() and results.totals["best"] == Best(14, (3, 8, 10))
    table = command("results", store, "--csv").stdout.splitlines()
    assert (table[0], table[18]) == ("T,field,replica,value,replica_records", "1.5,-2,12,9.0,12")
    assert all(isinstance(value, str | int) for value in found.attrs.values())  # As netCDF requires.
    assert "records [(9.0, 12)]" in command("debug", store, "--item", "1.5,-2,12").stdout


def test_a_point_without_its_record_fails_and_the_rest_of_the_grid_is_nan(store):
    with pytest.raises(CampaignFailed, match=r"(?s)T=1.0, field=4, replica=10.*emitted 0 records"):
        run(SCAN, store, {"silent": 4})
    assert read_results(store).to_xarray().value.isnull().sum("replica").values.tolist() == [[0, 0, 4]]
    assert "raised an exception: ValueError: it emitted 0" in command("status", store, store).stdout


def test_wide_integers_stay_exact_beside_nan():
    assert _on_grid(np.array([2**60 + 1]), {"x": np.arange(2)})[0] == 2**60 + 1


@pytest.mark.parametrize("axis", [["a", "b"], np.zeros((2, 2)), [1.0, np.nan], 3, [2**70]])
def test_an_axis_is_a_row_of_numbers(axis):
    with pytest.raises(WorkloadError, match="The axis T must be a range"):
        Items.named({"T": axis})


@pytest.mark.slow
def test_one_campaign_starts_from_the_last_state_of_another(tmp_path):
    first, second = tmp_path / "a.zarr", tmp_path / "b.zarr"
    run(DOUBLING, first, inputs={"first": np.arange(4)})
    with pytest.raises(BadInput, match=r"one of that campaign.s arrays.*It has state/u"):
        run(DOUBLING, second, inputs={"first": first / "state" / "v"})
    run(DOUBLING, second, inputs={"first": first / "state" / "u"})
    assert read_results(second).state["u"].tolist() == [0, 64, 128, 192]
    listed = command("status", "a.zarr", "none.zarr", "b.zarr", cwd=tmp_path)
    assert listed.stdout.split() == [
        w for s in ("a.zarr", "b.zarr") for w in (s, "done", "100.0%", "doubling")
    ]
    assert listed.returncode == 2 and "none.zarr" in listed.stderr
    lines = command("status", first, second, "--json", "--watch").stdout.splitlines()
    assert [json.loads(line)["store"] for line in lines] == [str(first), str(second)]


@pytest.mark.slow
def test_the_flow_over_temperatures_resumes_as_a_whole_and_agrees_with_onsager(tmp_path, device):
    script = [
        sys.executable,
        EXAMPLES / "onsager.py",
        tmp_path,
        "--temperatures=2",
        "--size=64",
        "--sweeps=3000",
    ]
    environment = os.environ | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})
    cold, hot = tmp_path / "T1.5000.zarr", tmp_path / "T3.4000.zarr"
    with subprocess.Popen(script, env=environment, start_new_session=True) as first:
        try:
            wait_until(
                lambda: (
                    checkpoints(cold) and read_status(cold).state == "done" and not read_status(cold).devices
                )
            )
        finally:
            os.killpg(first.pid, signal.SIGKILL)
    assert read_status(hot).state != "done"
    before = snapshot(cold / "records")
    subprocess.run(script, env=environment, check=True)
    joined = np.genfromtxt(tmp_path / "magnetisation.csv", delimiter=",", names=True)
    assert joined["T"].tolist() == [1.5, 3.4] and snapshot(cold / "records") == before
    assert joined["magnetisation"][0] == pytest.approx((1 - np.sinh(2 / 1.5) ** -4) ** 0.125, abs=1e-3)
    assert joined["magnetisation"][1] < 0.06
    assert (tmp_path / "magnetisation.png").read_bytes().startswith(b"\x89PNG")
