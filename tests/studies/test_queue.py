"""The queue, against a real Prefect server: on two devices under `serve`, in a work pool, and with neither."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from campaigns import STEADY, WORKLOADS, assert_steady, checkpoints, command, created, option, wait_until
from served import PREFECT, Served, eventually, family, pull_the_plug
from slicewise.storage import export, read_status, read_table
from slicewise.storage.store import Store
from slicewise.tasks.planning.plan import make_plan
from slicewise.tasks.planning.request import Request

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
ENDLESS = {"stop": "1e15", "every": "1e6", "rounds": "20000"}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    running = Served(tmp_path_factory.mktemp("served"))
    running.environment["PYTHONPATH"] = str(ROOT / "tests/support/two_devices")
    with running:
        yield running


def at_work(*stores):
    """By name, the device of each that is running."""
    return {
        store.name: status.devices[0].split()[0] for store in stores if (status := read_status(store)).devices
    }


def listed(served, *arguments):
    rows = served.slicewise("queue", "--list", *arguments).stdout.splitlines()[1:]
    return [(int(priority), Path(store).name, state) for priority, store, state, *_ in map(str.split, rows)]


def test_priorities_a_pause_and_a_reboot(served, tmp_path):
    a, b, urgent = (created(tmp_path / name, ENDLESS) for name in ("a", "b", "urgent"))
    short = created(tmp_path / "short", {"stop": 1000})
    assert "3 campaigns are in the queue" in served.slicewise("queue", a, b, short, "--share=10%").stderr
    before = wait_until(lambda: checkpoints(a) and checkpoints(b) and at_work(a, b, short))
    assert sorted(before.values()) == ["stand-in-0", "stand-in-1"]

    assert "4 campaigns are" in served.slicewise("queue", urgent, "--priority", 5, "--share=10%").stderr
    wait_until(lambda: checkpoints(urgent))
    assert at_work(a, b, urgent) == {"a": before["a"], "urgent": before["b"]}
    assert not read_status(b).history_counts.keys() - {"created"} and read_status(short).state == "created"

    pull_the_plug(served.process)
    served.start()
    wait_until(lambda: "run lost" in read_status(a).history_counts and len(at_work(a, b, urgent)) == 2)
    assert at_work(a, b, urgent, short).keys() == {"a", "urgent"}

    served.slicewise("pause", urgent, b)
    wait_until(lambda: read_status(short).state == "done")
    assert_steady(short, 1000)
    served.slicewise("queue", b, "--priority", 1)
    assert listed(served) == [(5, "urgent", "paused"), (1, "b", "paused"), (0, "a", "running")]
    assert "share=10%" in served.slicewise("queue", "--list").stdout.splitlines()[2]
    served.slicewise("queue", "--remove", tmp_path)
    wait_until(lambda: read_status(a).state == "interrupted")
    assert listed(served) == []


def test_the_functions_do_what_the_commands_do(served, tmp_path):
    store = str(created(tmp_path / "a", {"stop": 1000}))
    program = f"""
from slicewise.flows import list_queue, queue, unqueue
from slicewise.storage import pause, unpause
pause({store!r})
queue({store!r}, priority=3, share="50%")
print([(one.store, one.priority, one.options) for one in list_queue()])
unqueue({store!r})
print(list_queue())
unpause({store!r})
queue({store!r}, wait=True)
"""
    ended = subprocess.run(
        [sys.executable, "-c", program], env=served.configured, capture_output=True, text=True
    )
    assert ended.stdout.splitlines() == [str([(store, 3, {"share": "50%"})]), "[]"], ended.stderr
    assert_steady(store, 1000)
    served.slicewise("queue", waiting := created(tmp_path / "b", ENDLESS), "--allow-sleep")
    served.slicewise("queue", waiting, "--no-allow-sleep")
    assert "allow_sleep=False" in served.slicewise("queue", "--list").stdout
    served.slicewise("queue", "--remove", waiting)


def test_what_fails_or_cannot_start_holds_up_nothing(served, tmp_path):
    failing = created(tmp_path / "runs/failing", {}, f"{WORKLOADS}/broken.py:raising")
    edited = created(tmp_path / "runs/edited", {"stop": 9}, shutil.copy(STEADY, tmp_path))
    gone = created(tmp_path / "runs/gone", {"stop": 9})
    good = created(tmp_path / "runs/good", {"stop": 9}, tmp_path / "steady.py")
    make_plan(Request(None, good)).complete_store(Store(good).read())  # Only this one has a copy of its code.
    served.slicewise("pause", tmp_path / "runs")
    assert served.slicewise("queue", tmp_path / "runs", "--device=cuda:1").stderr.count("is paused") == 4
    (tmp_path / "steady.py").write_text(Path(STEADY).read_text().replace("n % 5", "n % 4"))
    shutil.rmtree(gone)
    served.slicewise("resume", "--later", tmp_path / "runs")
    wait_until(lambda: read_status(good).state == "done" and read_status(failing).state == "failed")
    assert Store(good).read().timeline.samples[0].device.endswith("cuda:1")
    assert_steady(good, 9)
    assert read_status(good).runs_kept_code
    left = eventually(lambda: len(found := listed(served)) == 3 and found)
    states = {name: state for _, name, state in left}
    assert states == {"edited": "stalled", "failing": "failed", "gone": "stalled"}
    assert "whose code has changed" in served.slicewise("status", edited, good).stdout
    refused = served.slicewise("queue", edited, failing, "--wait")
    assert refused.returncode == 1 and "code has changed" in refused.stderr and "Item 1234" in refused.stderr
    assert read_status(failing).history_counts["failed"] == 2
    misplaced = served.slicewise("queue", created(tmp_path / "far", {"stop": 9}), "--device=cuda:7", "--wait")
    assert misplaced.returncode == 1 and "There is no device cuda:7" in misplaced.stderr
    served.slicewise("queue", "--remove", tmp_path)


def test_it_gives_a_device_up_to_a_schedule_and_takes_it_back(served, tmp_path):
    queued, scheduled = (created(tmp_path / name, ENDLESS) for name in ("queued", "scheduled"))
    served.slicewise("queue", queued, "--device=cuda:0", "--share=10%")
    wait_until(lambda: checkpoints(queued))
    served.slicewise("schedule", scheduled, "--device=cuda:0", "--share=10%")
    wait_until(lambda: at_work(queued, scheduled) == {"scheduled": "stand-in-0"})
    served.slicewise("pause", scheduled)
    wait_until(lambda: at_work(queued, scheduled) == {"queued": "stand-in-0"})
    served.slicewise("schedule", scheduled, "--remove")

    processes, before = family(served.process.pid), checkpoints(queued)
    wait_until(lambda: checkpoints(queued) > before)
    served.process.send_signal(signal.SIGTERM)
    assert served.process.wait() == 0 and not any(process.is_running() for process in processes)
    assert read_status(queued).state == "interrupted" and "run lost" not in read_status(queued).history_counts
    served.start()
    served.slicewise("queue", "--remove", queued)


@pytest.mark.timeout(900)
def test_twenty_campaigns_survive_a_kill_and_give_one_table_and_a_file_each(served, tmp_path):
    stores = {created(tmp_path / f"runs/n{n}.zarr", {"stop": n * 1000}): n * 1000 for n in range(1, 21)}
    served.slicewise("queue", tmp_path / "runs")
    wait_until(lambda: read_table(stores)["state"].count("done") >= 5 and at_work(*stores), 400)
    pull_the_plug(served.process)
    served.start()
    assert served.slicewise("queue", tmp_path / "runs", "--wait").returncode == 0
    table = read_table(tmp_path / "runs")
    assert table["stop"] == table["count"] == list(stores.values())
    assert len({Store(store).read().timeline.samples[-1].device for store in stores}) == 2
    xarray = pytest.importorskip("xarray")
    for store, stop in stores.items():
        assert_steady(store, stop)
        export(store, store.with_suffix(".nc"))
        exported = xarray.load_dataset(store.with_suffix(".nc"))
        assert exported["n"].values.tolist() == list(range(0, stop, 7))
        assert json.loads(exported.attrs["parameters"])["stop"] == stop


def test_a_work_pool_runs_its_queue_until_it_is_empty(served, tmp_path):
    served.prefect("work-pool", "create", "slicewise", "--type", "process")
    served.prefect(
        "--no-prompt", "deploy", "--all", "--prefect-file", ROOT / "deploy/prefect.yaml", MACHINE="a"
    )
    stores = [created(tmp_path / name, {"stop": 1000}) for name in "ab"]
    for store in stores:  # Each starts a runner, and one of those gives way.
        served.slicewise("queue", store, "--deployment=campaign/a")
    assert len(listed(served, "--deployment=campaign/a")) == 2 and listed(served) == []
    assert not served.slicewise("schedule", "--list", "--deployment=campaign/a").stdout
    assert served.deployment("a")["schedules"]
    environment = {**served.configured, "PREFECT_WORKER_QUERY_SECONDS": "1"}
    worker = subprocess.Popen([*PREFECT, "worker", "start", "--pool=slicewise"], env=environment)
    try:
        eventually(lambda: served.runs("<queue>", "Completed"), 200)
        eventually(lambda: served.runs("<queue>", "Skipped"))
    finally:
        pull_the_plug(worker)
    assert not served.deployment("a")["schedules"]
    for store in stores:
        assert_steady(store, 1000)


def test_with_no_server_wait_runs_them_here(tmp_path, device):
    stores = [created(tmp_path / name, {"stop": 1000}) for name in "ab"]
    assert "needs a Prefect server" in command("queue", tmp_path).stderr
    assert "There is no device" in command("queue", tmp_path, "--wait", "--device=cuda:99").stderr
    ended = command("queue", tmp_path, "--wait", "--device", option(device))
    assert ended.returncode == 0 and ended.stderr.endswith("2 campaigns are done.\n")
    for store in stores:
        assert_steady(store, 1000)
