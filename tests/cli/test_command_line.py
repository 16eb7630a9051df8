"""The `slicewise` command, as a user runs it: through Prefect, with real signals."""

import csv
import io
import json
import os
import re
import signal
import sys
import time

import numpy as np
import psutil
import published
import pytest
from campaigns import (
    STEADY,
    WORKLOADS,
    assert_steady,
    checkpoints,
    command,
    option,
    run,
    snapshot,
    start,
    wait_until,
    workers,
)
from slicewise.storage import read_status

ENDLESS = [STEADY, "-p", "stop=1e15", "-p", "every=1e6", "-p", "rounds=20000"]


def assert_all_end(processes):
    wait_until(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes), 20)


@pytest.mark.slow
@pytest.mark.main_use
def test_killed_and_run_again_it_gives_the_published_pseudoprimes(store, device, slicewise):
    stop = 10**8 if device == "cpu" else 10**11
    arguments = ["run", "pseudoprimes", store, "-p", f"stop={stop:.0e}", "--slice", "50ms", "--launch", "5ms"]
    arguments += ["--device", option(device)]
    for kill in (lambda pid: os.kill(pid, signal.SIGKILL), lambda pid: os.killpg(pid, signal.SIGKILL)):
        before = checkpoints(store)
        with start(*arguments) as running:
            wait_until(lambda: checkpoints(store) >= before + 2)  # noqa: B023
            children = psutil.Process(running.pid).children(recursive=True)
            kill(running.pid)
        assert children
        assert_all_end(children)
        status = json.loads(slicewise("status", store, "--json")[1])
        assert status["state"] == "interrupted" and 0 < status["done"] < status["total"] == stop // 2

    finished = command(*("300ms" if word == "50ms" else word for word in arguments))
    count = published.PSEUDOPRIMES_BELOW[stop]
    assert finished.returncode == 0 and f"count  {count}\n" in finished.stdout
    assert re.search(r"items \(\d+\.\d%\)", finished.stderr)
    assert not re.search(r"\x1b|Prefect|Flow run|Traceback", finished.stderr)
    header, *rows = csv.reader(io.StringIO(slicewise("results", store, "--csv")[1]))
    n = [int(row[0]) for row in rows]
    assert (
        header == ["n"] and len(n) == count and n == sorted(set(n)) and n[:15] == published.FIRST_PSEUDOPRIMES
    )
    assert json.loads(slicewise("results", store, "--json")[1])["totals"] == {"count": count}

    before = snapshot(store)
    assert command(*arguments).stdout == command("resume", store).stdout == finished.stdout
    assert snapshot(store) == before and read_status(store).history_counts == {"run lost": 2}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
@pytest.mark.main_use
def test_a_signal_to_the_group_checkpoints_and_stops(store, device, number):
    with start("run", ENDLESS[0], store, *ENDLESS[1:], "--device", option(device)) as running:
        wait_until(lambda: checkpoints(store) >= 1)
        children, before = psutil.Process(running.pid).children(recursive=True), read_status(store)
        os.killpg(running.pid, number)
        out, err = running.communicate()
    after = read_status(store)
    assert (running.returncode, out, after.state, after.history) == (0, "", "interrupted", ())
    assert after.checkpoints == before.checkpoints + 1 and after.done > before.done
    assert f"Stopped at {after.done:,}" in err and "Traceback" not in err
    assert_all_end(children)


@pytest.mark.slow
def test_stopping_everything_is_no_hang_and_a_second_ctrl_c_does_not_wait(store):
    with start(
        "run", ENDLESS[0], store, *ENDLESS[1:], "--device", "cpu", "--hang-after", "4s", "--slice", "0.3s"
    ) as running:
        wait_until(lambda: checkpoints(store) >= 1)
        os.killpg(running.pid, signal.SIGSTOP)
        time.sleep(6)
        before = checkpoints(store)
        os.killpg(running.pid, signal.SIGCONT)
        wait_until(lambda: checkpoints(store) >= before + 2)
        second = command("resume", store, "--device", "cpu")
        assert second.returncode == 2 and f"by process {running.pid}" in second.stderr

        (worker,) = workers(running.pid)
        worker.suspend()  # So the first Ctrl-C cannot get its checkpoint.
        for _ in range(2):
            running.send_signal(signal.SIGINT)
            time.sleep(0.5)
        running.wait()
        worker.resume()
        assert running.returncode == 0 and "Stopped at once" in running.stderr.read()
    assert read_status(store).history == ()
    assert_all_end([worker])


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_a_machine_without_a_gpu_says_why(store):
    ours, theirs = os.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100", "CUDA_VISIBLE_DEVICES": ""}
    with start(
        "run", ENDLESS[0], store, *ENDLESS[1:], "--for", "4s", stderr=theirs, env=environment
    ) as running:
        os.close(theirs)
        shown = b""
        while b"Stopped at" not in shown:
            shown += os.read(ours, 65536)
    os.close(ours)
    assert running.returncode == 0 and b"Using the CPU, since " in shown
    assert re.search(rb"0\.0% +[\d.]+k? items/s +[\d,]+ d.* left +checkpoint \d s ago", shown)


@pytest.mark.slow
def test_verify_names_damage_and_repair_computes_old_records_again(store, slicewise):
    run(STEADY, store, {"stop": 10**6, "every": 1, "rounds": 50}, slice="10ms", launch="1ms")
    assert slicewise("verify", store)[0] == 0
    for key in ("records/x/c.1", "records/n/c.3", "_slicewise/head"):
        (store / key).write_bytes(b"")
    status, out, _ = slicewise("verify", store)
    assert status == 1 and out.count("damaged: ") == 3
    status, _, err = slicewise("results", store, "--csv")
    assert status == 1 and "records/x/c.1 fails its checksum" in err
    status, out, _ = slicewise("verify", store, "--repair")
    assert status == 0 and out.count("repaired: ") == 3
    assert_steady(store, 10**6)


@pytest.mark.slow
def test_a_damaged_input_is_named_and_restored_only_from_the_original(store, tmp_path, slicewise):
    workload = f"{WORKLOADS}/broken.py:slow"
    np.save(tmp_path / "table.npy", np.arange(3))
    run(workload, store, {}, {"table": tmp_path / "table.npy"})
    next((store / "_slicewise" / "inputs").iterdir()).unlink()
    status, out, _ = slicewise("verify", store, "--repair")
    assert status == 1 and "not repaired" in out and "--input table=PATH" in out
    assert command("run", workload, store, "--input", f"table={tmp_path / 'table.npy'}").returncode == 0
    assert slicewise("verify", store)[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run pseudoprime s -p stop=10", "Did you mean pseudoprimes?"),
        ("run collatz s -p stpo=10", "Did you mean stop?"),
        ("run collatz s", "stop has no default"),
        ("run collatz s -p stop", "write NAME=VALUE"),
        ("run collatz s -p stop=1 -p stop=2", "gives stop twice"),
        ("run collatz s -p stop=1.5", "not a whole number"),
        ("run collatz s -p stop=2**10**10", "not an integer"),
        ("run collatz s -p stop=10 -p start=0", "expected 1 <= start"),
        ("run collatz s -p stop=10 --device cuda0", "Did you mean cuda:0?"),
        ("run collatz s -p stop=10 --device cuda:99", "There is no device cuda:99"),
        ("run collatz s -p stop=10 --launch 5", "with its unit"),
        ("run collatz s -p stop=10 --lanch 5ms", "--lanch"),
        ("run collatz s -p stop=10 --input a=empty.py", "give a .npy file"),
        ("run collatz s -p stop=10 --input a=none.npy", "No such file"),
        ("run collatz . -p stop=10", "not a Slicewise store"),
        ("run collatz notes.txt -p stop=10", "is a file"),
        ("run collatz notes.txt/s -p stop=10", "is a file"),
        ("run collatz gs://bucket/s -p stop=10", "a folder on a disk"),
        ("run none.py s", "cannot be read"),
        ("run nowhere:workload s", "No module named 'nowhere'"),
        ("run syntax.py s", "line 1"),
        ("run raises.py s", "ZeroDivisionError"),
        ("run empty.py s", "defines no workload"),
        ("run empty s", "Did you mean empty.py?"),
        ("resume s", "There is no campaign"),
        ("status s", "There is no campaign"),
        ("results s", "There is no campaign"),
        ("report s -o r.html", "There is no campaign"),
        ("pause s", "There is no campaign"),
        ("schedule s", "There is no campaign"),
        ("schedule", "Name the campaign's store"),
        ("schedule s --remove --for 8h", "each go alone"),
    ],
)
def test_bad_input_gets_one_message_and_status_2_and_leaves_nothing(
    slicewise, tmp_path, monkeypatch, arguments, message
):
    for name, text in {
        "notes.txt": "1 2",
        "syntax.py": "def (",
        "raises.py": "1 / 0",
        "empty.py": "",
    }.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setitem(sys.modules, "slicewise.flows", None)  # To start Prefect would be an error.
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)
    before = sorted(tmp_path.iterdir())
    status, out, err = slicewise(*arguments.split())
    assert (status, out) == (2, "")
    assert err.startswith("slicewise: ") and message in err and "Traceback" not in err
    assert sorted(tmp_path.iterdir()) == before


def test_a_workload_that_does_not_compile_leaves_no_store(tmp_path, store):
    (tmp_path / "mine.py").write_text((WORKLOADS / "steady.py").read_text().replace("out.count", "out.cuont"))
    ended = command("run", "mine:workload", store, "-p", "stop=10", "--device", "cpu", cwd=tmp_path)
    assert (
        ended.returncode == 2
        and "Did you mean count?" in ended.stderr
        and len(ended.stderr.splitlines()) == 4
    )
    assert not store.exists()


def test_devices(slicewise, device):
    listed = json.loads(slicewise("devices", "--json")[1])["devices"]
    (found,) = [entry for entry in listed if entry["id"] == device]
    assert found["name"] == option(device) and found["processors"] >= 1 and found["memory"] > 2**28
    assert found["model"] in slicewise("devices")[1]


def test_the_hint_about_parameters_comes_only_with_a_stray_one(slicewise):
    assert "needs its own -p" in slicewise("run", "collatz", "s.zarr", "-p", "start=1", "stop=9")[2]
    assert "needs its own -p" not in slicewise("run", "collatz", "s.zarr", "--slcie", "5s")[2]
