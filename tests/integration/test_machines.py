"""Two machines on one campaign: Prefect process workers, deployed from deploy/prefect.yaml, and a store on S3."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import object_store
import psutil
import pytest
from campaigns import STEADY, option, run
from served import PREFECT, Served, eventually, family, pull_the_plug, signal_all
from slicewise.storage import StoreError, read_results, read_status
from slicewise.storage.store import Store
from slicewise.storage.verify import find_damage

SUPPORT = Path(__file__).parents[1] / "support"
PASSWORD = "tests:dummy-password"


@pytest.fixture
def shared(device, tmp_path_factory, monkeypatch, store):
    """With a GPU, the two share its machine's disk."""
    if device != "cpu":
        yield str(store)
        return
    with object_store.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        yield f"s3://{object_store.BUCKET}/shared.zarr"


@pytest.fixture
def served(shared, tmp_path_factory):
    with Served(tmp_path_factory.mktemp("served"), PASSWORD) as running:
        assert running.prefect("work-pool", "create", "slicewise", "--type", "process").returncode == 0
        for machine in ("a", "b"):
            recipe = SUPPORT.parents[1] / "deploy" / "prefect.yaml"
            deployed = running.prefect(
                "--no-prompt", "deploy", "--all", "--prefect-file", recipe, MACHINE=machine
            )
            assert deployed.returncode == 0, deployed.stdout + deployed.stderr
        yield running


@pytest.fixture
def boot(served):
    def start_worker(machine, clock_ahead=0):
        path = os.pathsep.join(filter(None, [str(SUPPORT / "machine"), os.environ.get("PYTHONPATH")]))
        environment = {"MACHINE": machine, "CLOCK_AHEAD": str(clock_ahead), "PYTHONPATH": path}
        worker = subprocess.Popen(
            [*PREFECT, "worker", "start", "--pool", "slicewise", "--work-queue", machine],
            env={**served.configured, **environment, "PREFECT_WORKER_QUERY_SECONDS": "1"},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        stack.callback(pull_the_plug, worker)
        return worker

    with (served.folder / "workers.log").open("w") as log, ExitStack() as stack:
        yield start_worker


def head_of(store):
    try:
        return Store(store).require().read()
    except StoreError:
        return None


def has_worked(store, machine):
    head = head_of(store)
    samples = head.timeline.samples if head else ()
    return any(sample.device.startswith(f"{machine} ") for sample in samples)


@pytest.mark.slow
def test_one_is_killed_and_one_frozen_and_the_results_are_those_of_one_device(
    served, boot, shared, device, tmp_path
):
    stop = 2 * 10**5 if device == "cpu" else 10**9
    params = {"stop": stop, "rounds": 20_000, "every": stop // 20_000}
    given = {"workload": STEADY, "store": shared, "params": params, "device": option(device)}
    given |= {"slice": "0.5s", "launch": "20ms"}

    # One is frozen before the other has its run, so that work is left however slowly that starts.
    a, b = boot("a"), boot("b")
    frozen = served.submit("b", **given)
    eventually(lambda: has_worked(shared, "b"))
    sleepers = family(b.pid)
    signal_all(sleepers, psutil.Process.suspend)
    killed = served.submit("a", **given)
    eventually(lambda: has_worked(shared, "a"))
    pull_the_plug(a)
    assert read_status(shared).state == "running"  # Their claims stand, since nobody can look.

    # It comes back with its clock a minute fast, which only hastens the end of the frozen machine's claim.
    edited = tmp_path / "steady.py"
    edited.write_text(Path(STEADY).read_text().replace("n % 5", "n % 4"))
    boot("a", clock_ahead=60)
    refused, again = served.submit("a", **{**given, "workload": str(edited)}), served.submit("a", **given)
    eventually(lambda: {claim.owner.host for claim in head_of(shared).claims} <= {"a"}, 200)
    signal_all(sleepers, psutil.Process.resume)

    assert "whose code has changed" in served.ending(refused)["message"]
    endings = [served.ending(one)["type"] for one in (killed, again, frozen)]
    assert endings == ["CRASHED", "COMPLETED", "COMPLETED"]
    assert not find_damage(Store(shared))
    stall = (
        "slicewise.campaign.stalled",
        "slicewise.campaign.recovered",
    )  # If the refusal came while none ran.
    others = eventually(lambda: [name for name in served.events(shared) if name not in stall])
    assert others == ["slicewise.campaign.done"]

    run(STEADY, tmp_path / "alone.zarr", params, device=option(device))
    together, alone = read_results(shared), read_results(tmp_path / "alone.zarr")
    np.testing.assert_equal((together.totals, dict(together.records)), (alone.totals, dict(alone.records)))
    assert together.done == stop and together.summary == alone.summary

    told = json.dumps(
        [served.post(f"/{what}/filter") for what in ("flow_runs", "logs", "artifacts", "deployments")]
    )
    told += (served.folder / "workers.log").read_text() + repr(Store(shared).read())
    assert object_store.KEY not in told and object_store.SECRET not in told
    assert served.api.post("/flow_runs/filter", auth=None).status_code == 401


@pytest.mark.slow
def test_many_simulated_devices_in_several_processes_cover_each_item_once():
    """The benchmark checks the totals and the records itself."""
    benchmark = SUPPORT.parents[1] / "benchmarks" / "many_devices.py"
    arguments = ["--devices=6", "--machines=2", "--slice=0.5", "--slices=8"]
    ended = subprocess.run([sys.executable, benchmark, *arguments], capture_output=True, text=True)
    assert ended.returncode == 0 and "after the ideal end" in ended.stdout, ended.stderr
