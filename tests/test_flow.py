"""The `campaign` flow from Python, and what a real Prefect server sees of it."""

import inspect
import json
import os
import socket
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import httpx
import pytest
from campaigns import STEADY, assert_steady, wait_until
from slicewise.cli.commands import RunOptions
from slicewise.flows import campaign
from slicewise.tasks.options import Options


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def python(folder, script, **environment):
    (folder / "script.py").write_text(script)
    environment = {**os.environ, **environment}
    return subprocess.run(
        [sys.executable, "script.py"], cwd=folder, env=environment, capture_output=True, text=True
    )


@pytest.fixture
def server(tmp_path):
    port = free_port()
    settings = {
        "HOME": str(tmp_path / "prefect"),
        "SERVER_ANALYTICS_ENABLED": "false",
        "SERVER_UI_ENABLED": "false",
    }
    environment = {**os.environ, **{f"PREFECT_{name}": value for name, value in settings.items()}}
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "--factory",
        "prefect.server.api.server:create_app",
        "--port",
        str(port),
    ]
    with (
        subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--log-level", "error"], env=environment
        ) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}/api", trust_env=False) as client,
    ):

        def is_up():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_until(is_up, 200)
            yield client
        finally:
            process.kill()


def test_each_slice_is_a_task_and_prefect_retries_the_one_that_faults(tmp_path, store, server, sabotage):
    sabotage({"do": "stray", "after": 12})
    script = f"""
from prefect import flow
from slicewise.flows import campaign
from slicewise.tasks import supervisor

supervisor.WORKER = "sabotaged"

@flow
def mine():
    params = {{"stop": "1e6", "rounds": 500}}
    return campaign({STEADY!r}, {str(store)!r}, params, device="cpu", slice="20ms", launch="5ms")

status = mine()
print(status.state, status.checkpoints)
"""
    ended = python(tmp_path, script, PREFECT_API_URL=str(server.base_url).rstrip("/"))
    state, checkpoints = ended.stdout.split()
    assert state == "done"
    assert_steady(store, 10**6)

    (run,) = server.post("/flow_runs/filter", json={"flows": {"name": {"any_": ["campaign"]}}}).json()
    assert (run["name"], run["state_type"], run["parameters"]["params"]["stop"]) == (
        "s.zarr",
        "COMPLETED",
        "1000000",
    )
    assert run["parent_task_run_id"]

    def finished_tasks():
        tasks = server.post("/task_runs/filter", json={"flow_runs": {"id": {"any_": [run["id"]]}}}).json()
        tasks = [task for task in tasks if task["state_type"] == "COMPLETED"]
        return len(tasks) == int(checkpoints) and tasks

    tasks = wait_until(finished_tasks, 60)
    assert {task["name"] for task in tasks} == {f"slice {n + 1} on cpu" for n in range(len(tasks))}
    assert sorted(task["run_count"] for task in tasks) == [1] * (len(tasks) - 1) + [2]


SCRIPT = """
import json, os, signal, threading, time
from dataclasses import dataclass
import numpy as np
from slicewise.kernels import Sum, Sweep, add

@dataclass
class Params:
    weights: np.ndarray

def visit(n, p, out):
    add(out.sum, p.weights[n % 3])

workload = Sweep(visit, params=Params, items=range(10**15), totals={"sum": Sum(int)})

def main():
    from slicewise.flows import campaign
    from slicewise.storage import read_results, read_status

    first = campaign(workload, "s.zarr", inputs={"weights": np.full(3, 2)}, device="cpu", duration=0.2)

    def interrupt():
        while read_status("s.zarr").checkpoints == first.checkpoints:
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    try:
        campaign(None, "s.zarr", device="cpu")
    except KeyboardInterrupt:
        results, last = read_results("s.zarr"), read_status("s.zarr")
        mean = results.totals["sum"] / results.done
        print(json.dumps([first.state, last.state, last.checkpoints - first.checkpoints, mean]))
"""


def test_a_script_needs_no_server_even_if_the_configured_one_is_down(tmp_path):
    down = f"http://127.0.0.1:{free_port()}/api"
    ended = python(tmp_path, SCRIPT + "if __name__ == '__main__':\n    main()\n", PREFECT_API_URL=down)
    assert json.loads(ended.stdout) == ["interrupted", "interrupted", 2, 2.0]
    assert "does not answer" in ended.stderr and "slice 1 on cpu" in ended.stderr


def test_a_script_without_a_main_guard_is_told_to_add_one(tmp_path):
    assert 'under `if __name__ == "__main__":`' in python(tmp_path, SCRIPT + "main()\n").stderr
    assert not Path(tmp_path / "s.zarr").exists()


def test_the_flow_and_the_command_line_take_every_option():
    defaults = {
        name: parameter.default for name, parameter in inspect.signature(campaign.fn).parameters.items()
    }
    assert (
        {field.name: defaults[field.name] for field in fields(Options)}
        == vars(Options())
        == vars(RunOptions())
    )
    assert list(campaign.parameters.properties)[:4] == ["workload", "store", "params", "inputs"]
