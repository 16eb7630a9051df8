"""Whole runs that are stopped, killed, paused and read meanwhile. Each body runs on POSIX and on Windows."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import published
import pytest
import zarr
from campaigns import STEADY, assert_steady, checkpoints, command, run, start, wait_until, workers
from consoles import IS_WINDOWS, WAYS, ask_to_stop, in_its_own_terminal, interpreter
from object_store import free_ports
from served import Served, family, pull_the_plug
from slicewise.storage import read_results, read_status

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ENDLESS = {"stop": "1e15", "every": "1e6", "rounds": "20000"}
TASK_SCRIPT = Path(__file__).parents[2] / "deploy" / "register-task.ps1"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "mes données 計算" / "s é.zarr"


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@contextmanager
def running(*arguments, **popen):
    with start(*arguments, errors="replace", **in_its_own_terminal(), **popen) as process:
        try:
            yield process
        finally:
            pull_the_plug(process)


def endless(store, *options):
    params = [f"--param={name}={value}" for name, value in ENDLESS.items()]
    return running("run", STEADY, store, *params, "--device=cpu", *options)


def await_checkpoints(process, store, more=1):
    before = checkpoints(store)
    wait_until(lambda: checkpoints(store) >= before + more or process.poll() is not None, 240)
    assert process.poll() is None, process.stderr and process.stderr.read()


def assert_all_end(processes):
    def has_ended(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(has_ended, processes)), 30)


@pytest.mark.parametrize("way", WAYS)
def test_a_run_that_is_asked_to_stop_checkpoints_and_leaves_nothing(store, temporary, way):
    with endless(store) as process:
        await_checkpoints(process, store, 2)
        if IS_WINDOWS:  # A server that is stopped while it starts may leave its empty folder to the next run.
            wait_until(lambda: list(temporary.rglob("prefect.db")), 240)
        processes, before = family(process.pid), read_status(store)
        ask_to_stop(process, way)
        _, errors = process.communicate(timeout=120)
    after = read_status(store)
    assert (after.state, after.history) == ("interrupted", ()) and after.done > before.done
    assert f"Stopped at {after.done:,}" in errors and "Traceback" not in errors
    assert_all_end(processes)
    assert not list(temporary.iterdir())


def test_killed_in_any_way_it_resumes_to_the_published_count_and_clears_up(store, temporary):
    arguments = ["run", "pseudoprimes", store, "-p", "stop=1e8", "--device=cpu", "--launch=5ms"]
    for kill in (lambda process: interpreter(process).kill(), subprocess.Popen.kill, pull_the_plug):
        with running(*arguments, "--slice=50ms", "--share=5%") as process:
            await_checkpoints(process, store, 2)
            processes = family(process.pid)
            kill(process)
            assert_all_end(processes)
        assert read_status(store).state == "interrupted"
    assert list(temporary.iterdir())
    finished = command(*arguments)
    assert f"count  {published.PSEUDOPRIMES_BELOW[10**8]}\n" in finished.stdout, finished.stderr
    assert read_status(store).history_counts == {"run lost": 3} and not list(temporary.iterdir())
    assert command("verify", store).returncode == 0


def test_readers_set_and_pause_meet_a_busy_writer_and_a_worker_is_replaced(store):
    params = ["-p", "stop=1e15", "-p", "every=1000", "-p", "rounds=500"]
    options = ["--device=cpu", "--slice=10ms", "--launch=1ms", "--share=10%"]
    with running("run", STEADY, store, *params, *options, stderr=subprocess.DEVNULL) as process:
        await_checkpoints(process, store)
        last = checkpoints(store) + 20
        while checkpoints(store) < last:
            results = read_results(store)
            assert results.records["n"].tolist() == list(range(0, results.done, 1000))
        assert command("set", store, "--share", "20%").returncode == 0
        assert json.loads(command("status", store, "--json").stdout)["settings"] == {"share": 0.2}
        assert command("resume", store, "--device=cpu").returncode == 2

        (worker,) = workers(process.pid)
        worker.kill()
        wait_until(lambda: "recovered" in read_status(store).history_counts)
        assert "Paused at" in command("pause", store).stderr
        assert process.wait(120) == 0
    assert read_status(store).history_counts == {"worker died": 1, "recovered": 1, "paused": 1}
    assert_steady(store)
    assert zarr.open_group(store, mode="r")["records/n"].shape == (read_results(store).records.rows,)


def test_a_workload_is_found_by_a_path_with_spaces_and_accents_and_may_print_them(store, capfd):
    store.parent.mkdir()
    file = store.with_name("ma tâche.py")
    file.write_text(Path(STEADY).read_text("utf-8") + "\nprint('chargé 計算')\n", "utf-8")
    assert run(f"{file}:workload", store, {"stop": 1000}).state == "done"
    assert run(None, store, {"stop": 2000}, extend=True).state == "done"
    assert_steady(store, 2000)
    assert "chargé 計算" in capfd.readouterr().err  # From the workers.


def test_serve_resumes_after_a_reboot_and_checkpoints_at_a_shutdown(store, tmp_path, monkeypatch):
    run(STEADY, store, ENDLESS, duration=0.05)
    (port,) = free_ports(1)
    for name in ("HTTP_PROXY", "http_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{port}")
    served = Served(tmp_path)
    served.environment = {k: v for k, v in served.environment.items() if k.lower() != "no_proxy"}
    with served:
        scheduled = served.slicewise("schedule", store, "--every=20s", "--slice=2s", "--device=cpu")
        assert scheduled.returncode == 0, scheduled.stderr
        await_checkpoints(served.process, store)
        (first,) = served.runs(store, "Running")
        pull_the_plug(served.process)

        # This time as Windows' scheduled task starts it.
        (words,) = re.findall(r'-Argument "(.*) `"\$Log`""', TASK_SCRIPT.read_text())
        arguments = [sys.executable, *words.split(), tmp_path / "task.log", f"--port={served.port}"]
        served.process = subprocess.Popen(
            arguments, env=served.environment, start_new_session=True, **in_its_own_terminal()
        )
        await_checkpoints(served.process, store, 2)
        assert served.ending(first["id"])["type"] == "CRASHED"
        processes, before = family(served.process.pid), checkpoints(store)
        ask_to_stop(served.process, "shutdown")
        served.process.wait(120)
    assert_all_end(processes)
    status = read_status(store)
    assert (status.state, status.history_counts) == ("interrupted", {"run lost": 1})
    assert status.checkpoints > before
    assert "Serving campaign/default" in (tmp_path / "task.log").read_text("utf-8")


@pytest.mark.parametrize(
    ("scheme", "has_prefect"), [("http", True), ("socks5", True), ("socks", False)], ids=lambda one: str(one)
)
def test_a_proxy_that_does_not_answer_stops_no_run(store, scheme, has_prefect):
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    address = f"{scheme}://127.0.0.1:{free_ports(1)[0]}"
    environment |= {"HTTP_PROXY": address, "ALL_PROXY": address, "NO_PROXY": "example.org"}
    ended = command("run", STEADY, store, "-p", "stop=100", "--device=cpu", "--verbose", env=environment)
    assert ended.returncode == 0 and "Traceback" not in ended.stderr, ended.stderr
    assert ("Flow run" in ended.stderr, "without Prefect" in ended.stderr) == (has_prefect, not has_prefect)
    assert_steady(store, 100)
