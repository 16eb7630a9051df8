"""`slicewise serve` and `schedule` against a real Prefect server, through reboots, outages and cancellations."""

import json
import math
import os
import re
import signal
import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import published
import pytest
from campaigns import STEADY, WORKLOADS, assert_steady, checkpoints, cmdline, option, run, wait_until
from object_store import free_ports
from served import Served, eventually, family, pull_the_plug
from slicewise.storage import read_results, read_status
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

ENDLESS = {"stop": "1e15", "every": "1e6", "rounds": "20000"}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("served")) as running:
        yield running


def assert_each_item_once(store):
    """NumPy would take minutes to repeat all that these campaigns compute."""
    results = read_results(store)
    assert results.totals["count"] == results.done > 0
    assert results.totals["inverses"] == math.fsum(1 / (n + 1) for n in range(results.done))
    assert results.records["n"].tolist() == list(range(0, results.done, 10**6))


def await_checkpoints(store, more=2):
    before = checkpoints(store)
    wait_until(lambda: checkpoints(store) >= before + more)


@pytest.mark.slow
@pytest.mark.main_use
def test_prefect_deployment_run_stops_resumes_and_tells_the_story(served, store, device):
    stop = 10**8 if device == "cpu" else 10**10
    given = {"workload": "pseudoprimes", "store": str(store), "params": {"stop": f"{stop:.0e}"}}
    given |= {"device": option(device), "launch": "5ms"}
    assert (
        served.ending(served.submit(**given, duration="0.3s" if device == "cpu" else "50ms"))["name"]
        == "Stopped"
    )
    assert read_status(store).state == "interrupted"

    flags = [f"--param={name}={json.dumps(value)}" for name, value in given.items()]
    watched = served.prefect("deployment", "run", "campaign/default", *flags, "--watch")
    assert watched.returncode == 0, watched.stdout + watched.stderr
    assert read_results(store).totals == {"count": published.PSEUDOPRIMES_BELOW[stop]}

    (last,) = served.runs(store, "Completed")
    found = served.post("/artifacts/filter", flow_runs={"id": {"any_": [last["id"]]}})
    artifacts = {re.sub(r"^s-zarr-\w{8}-", "", artifact["key"]): artifact["data"] for artifact in found}
    assert last["name"] == f"s.zarr in {store.parent}" and artifacts["progress"] == 100
    assert f"count  {published.PSEUDOPRIMES_BELOW[stop]}" in artifacts["summary"]
    assert eventually(lambda: served.events(store)) == ["slicewise.campaign.done"]
    assert f"slice 1 on {option(device)}" in {task["name"] for task in served.tasks(last["id"])}


@pytest.mark.slow
def test_a_relative_store_and_a_broken_workload_fail_with_the_reason(served, store, tmp_path):
    relative = served.submit(workload="collatz", store="c.zarr", params={"stop": 10})
    broken = served.submit(workload=f"{WORKLOADS}/broken.py:raising", store=str(store), device="cpu")
    assert "The store c.zarr is a relative path" in served.ending(relative)["message"]
    ending = served.ending(broken)
    assert ending["type"] == "FAILED" and ending["message"].startswith("Item 1234 raised")
    assert eventually(lambda: served.events(store)) == ["slicewise.campaign.failed"]


@pytest.mark.slow
def test_as_a_subflow_each_slice_is_a_task_and_retries_show_their_cause(served, tmp_path, store, sabotage):
    # One fault that a retry mends, and one that is followed by so many that the device is set aside.
    sabotage(*[{"do": "stray", "after": 12}] * 2, *[{"do": "miscompute"}] * 5)
    script = f"""
from prefect import flow, tags
from slicewise.flows import campaign
from slicewise.tasks import policy
from slicewise.tasks.workers import handle

policy.rest = lambda times_before: 0
handle.WORKER = "sabotaged"

@flow
def mine():
    params = {{"stop": "1e6", "rounds": 500}}
    return campaign({STEADY!r}, {str(store)!r}, params, device="cpu", slice="20ms", launch="5ms")

with tags("mine"):
    status = mine()
print(status.state, status.checkpoints)
"""
    (tmp_path / "script.py").write_text(script)
    environment = {**served.configured, **{name: os.environ[name] for name in ("PYTHONPATH", "SABOTAGE")}}
    ended = subprocess.run(
        [sys.executable, tmp_path / "script.py"], env=environment, capture_output=True, text=True
    )
    state, count = ended.stdout.split()
    assert state == "done"
    assert_steady(store, 10**6)

    (subflow,) = served.runs(store, "Completed")
    assert subflow["parent_task_run_id"] and subflow["parameters"]["params"]["stop"] == "1000000"

    def finished_tasks():
        tasks = [task for task in served.tasks(subflow["id"]) if task["state_type"] == "COMPLETED"]
        return len(tasks) == int(count) and tasks

    tasks = eventually(finished_tasks)
    assert {task["name"] for task in tasks} == {f"slice {n + 1} on cpu" for n in range(len(tasks))}
    (retried,) = [task for task in tasks if task["run_count"] > 1]
    logs = served.post("/logs/filter", logs={"task_run_id": {"any_": [retried["id"]]}})
    assert any("the worker died" in line["message"] and "Retry 1/5" in line["message"] for line in logs)
    events = eventually(lambda: len(found := served.events(store)) > 3 and found)
    assert sorted(event.rpartition(".")[2] for event in events) == [
        "done",
        "recovered",
        "set-aside",
        "stalled",
    ]


@pytest.mark.slow
@pytest.mark.main_use
def test_a_schedule_outlasts_a_reboot_an_outage_a_cancellation_and_a_shutdown(served, store):
    run(STEADY, store, ENDLESS, duration=0.05)
    scheduled = served.slicewise("schedule", store, "--every", "5s", "--slice", "1s", "--device", "cpu")
    assert scheduled.stdout == f"{store}  every 5 s  device=cpu  slice=1s\n", scheduled.stderr
    await_checkpoints(store)
    (first,) = served.runs(store, "Running")
    assert "is running" in eventually(lambda: served.runs(store, "Skipped"))[0]["state"]["message"]

    pull_the_plug(served.process)
    wait_until(lambda: read_status(store).state == "interrupted", 20)
    old_password = served.password
    served.start()
    assert served.password != old_password
    await_checkpoints(store)
    assert served.ending(first["id"])["type"] == "CRASHED"
    (second,) = served.runs(store, "Running")

    # An API that hangs, and then one that refuses, until `serve` has started it again.
    served.server.suspend()
    await_checkpoints(store, 4)
    served.server.kill()
    with pytest.raises(OSError, match="in use"):  # Whoever took the port would be sent the password.
        socket.create_server(("127.0.0.1", served.port))
    await_checkpoints(store, 2)
    wait_until(lambda: "Starting it again" in served.log and served.answers())
    assert [one["id"] for one in served.runs(store, "Running")] == [second["id"]]

    served.post(f"/flow_runs/{second['id']}/set_state", state={"type": "CANCELLING"})
    assert served.ending(second["id"])["type"] == "CANCELLED"
    eventually(lambda: any("is paused" in one["state"]["message"] for one in served.runs(store, "Skipped")))
    assert read_status(store).state == "paused"
    assert served.slicewise("resume", store, "--later").returncode == 0
    await_checkpoints(store)

    (third,), processes, before = (
        served.runs(store, "Running"),
        family(served.process.pid),
        checkpoints(store),
    )
    served.process.send_signal(signal.SIGTERM)
    assert served.process.wait() == 0 and not any(process.is_running() for process in processes)
    assert read_status(store).state == "interrupted" and checkpoints(store) > before
    assert "PREFECT_API" not in (served.folder / "profiles.toml").read_text()
    assert "Paused at" in served.slicewise("pause", store).stderr
    served.start()
    assert served.ending(third["id"])["name"] == "Stopped"
    assert served.slicewise("schedule", store, "--remove").returncode == 0
    assert not served.deployment()["schedules"]
    assert {event.kind for event in read_status(store).history} == {"run lost", "paused", "resumed"}
    assert_each_item_once(store)


@pytest.mark.slow
def test_a_scheduled_run_hands_over_with_no_gap(served, store):
    run(STEADY, store, ENDLESS, duration=0.05)
    # A run gives way after 360 slices.
    served.slicewise("schedule", store, "--every=3s", "--slice=40ms", "--launch=20ms", "--device=cpu")
    wait_until(lambda: read_status(store).state == "running")
    states = set()
    wait_until(lambda: states.add(read_status(store).state) or "Another run goes on" in served.log)
    assert states == {"running"}
    assert "Paused at" in served.slicewise("pause", store).stderr
    served.slicewise("schedule", store, "--remove")
    assert {event.kind for event in read_status(store).history} == {"paused"}
    assert_each_item_once(store)


@pytest.mark.slow
def test_a_night_that_has_begun_is_joined_and_the_schedule_ends_with_the_campaign(served, store):
    run(STEADY, store, {"stop": "1e6", "rounds": 500}, duration=0.01, launch="1ms")
    began = (datetime.now(UTC) - timedelta(hours=1)).astimezone(ZoneInfo("Asia/Kathmandu"))
    night = [f"--cron={began.minute} {began.hour} * * *", "--timezone=Asia/Kathmandu", "--device=cpu"]

    assert "in Asia/Kathmandu" in served.slicewise("schedule", store, *night, "--for", "30m").stdout
    assert not [
        one for one in served.runs(store, "Scheduled", "Pending", "Running") if not one["auto_scheduled"]
    ]
    served.slicewise("schedule", store, *night, "--for", "8h")
    eventually(lambda: served.runs(store, "Completed"))
    assert_steady(store, 10**6)
    assert str(store) not in served.slicewise("schedule", "--list").stdout


@pytest.mark.slow
def test_only_the_owner_has_the_password_and_nothing_is_done_without_it(served):
    password = served.slicewise("serve", "--show-password").stdout.strip()
    path = f"/deployments/{served.deployment()['id']}/create_flow_run"
    for auth in (None, ("slicewise", ""), ("slicewise", "0" * 32)):
        assert served.api.post(path, json={}, auth=auth).status_code == 401
    assert served.api.post("/flows/filter", auth=tuple(password.split(":"))).status_code == 200

    secret = password.partition(":")[2]
    holders = [
        one for one in served.folder.iterdir() if one.is_file() and secret.encode() in one.read_bytes()
    ]
    assert {one.name for one in holders} == {"profiles.toml", "slicewise-server.json"}
    assert {one.stat().st_mode & 0o777 for one in [*holders, *served.folder.glob("prefect.db*")]} == {0o600}
    assert not any(secret in word for process in family(served.process.pid) for word in cmdline(process))

    second = served.slicewise("serve", "--port", *free_ports(1))
    assert second.returncode == 2 and "running already" in second.stderr


@pytest.mark.slow
def test_a_foreign_host_is_refused_and_a_websocket_needs_the_password(served):
    def status(host):
        return served.api.post("/flows/filter", headers={"Host": f"{host}:{served.port}"}).status_code

    def greeting(host, token):
        with (
            socket.create_connection(("127.0.0.1", served.port)) as connection,
            connect(f"ws://{host}/api/events/in", sock=connection, subprotocols=["prefect"]) as websocket,
        ):
            websocket.send(json.dumps({"type": "auth", "token": token}))
            return json.loads(websocket.recv())

    assert (status("localhost"), status("other.example")) == (200, 403)
    assert greeting("localhost", served.password) == {"type": "auth_success"}
    with pytest.raises(ConnectionClosed):
        greeting("localhost", None)
    with pytest.raises(InvalidStatus, match="403"):
        greeting("other.example", served.password)


@pytest.mark.slow
def test_a_web_page_cannot_start_a_run(served):
    asking = {"Origin": "http://127.0.0.1:1", "Access-Control-Request-Method": "POST"}
    assert "access-control-allow-origin" not in served.api.options("/flow_runs/", headers=asking).headers
