"""The `campaign` flow from Python, with no server of the user's."""

import inspect
import json
import os
import re
import subprocess
import sys
from dataclasses import fields

import pytest
from campaigns import STEADY, assert_steady
from object_store import free_ports
from slicewise.cli.options import RunFlags
from slicewise.flows import campaign
from slicewise.tasks import policy
from slicewise.tasks.errors import Cause, Fault
from slicewise.tasks.loop.slice_runner import SliceRunner
from slicewise.tasks.options import Options


def python(folder, script, **environment):
    (folder / "script.py").write_text(script)
    environment = {**os.environ, **environment}
    return subprocess.run(
        [sys.executable, "script.py"], cwd=folder, env=environment, capture_output=True, text=True
    )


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

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
    threading.Thread(target=interrupt).start()
    try:
        campaign(None, "s.zarr", device="cpu")
    except KeyboardInterrupt:
        results, last = read_results("s.zarr"), read_status("s.zarr")
        mean = results.totals["sum"] / results.done
        print(json.dumps([first.state, last.state, last.checkpoints - first.checkpoints, mean]))
"""


@pytest.mark.slow
def test_a_script_needs_no_server_even_if_the_configured_one_is_down(tmp_path):
    down = f"http://127.0.0.1:{free_ports(1)[0]}/api"
    ended = python(tmp_path, SCRIPT + "main()\n", PREFECT_API_URL=down)
    assert json.loads(ended.stdout) == ["interrupted", "interrupted", 2, 2.0]
    assert "does not answer" in ended.stderr and "slice 1 on cpu" in ended.stderr


LATE_SERVER = f"""
from slicewise.flows import campaign, server
from slicewise.storage import read_status
import time

def once_it_has_computed(self, stop, port=server._PrivateServer.port):
    while read_status("s.zarr").checkpoints < 3:
        time.sleep(0.05)
    return port(self, stop)

server._PrivateServer.port = once_it_has_computed
print(campaign({STEADY!r}, "s.zarr", {{"stop": "1e15"}}, device="cpu", slice=0.5, duration=8).checkpoints)
"""


@pytest.mark.slow
def test_slices_do_not_wait_for_the_private_server_and_each_is_a_task_there(tmp_path):
    ended = python(tmp_path, LATE_SERVER)
    tasks = re.findall(r"'slice (\d+) on cpu' - Finished in state Completed", ended.stderr)
    assert sorted(map(int, tasks)) == list(range(1, int(ended.stdout) + 1)), ended.stderr


def test_a_slice_before_the_flow_run_is_retried_and_its_task_ends_as_it_did():
    runner, tries, shown = SliceRunner(), [], []

    def failing():
        tries.append(None)
        raise Fault(Cause.DIED, "it died")

    def as_task(work, name, retries):
        shown.append((name, retries))
        work()
        shown.append("completed")

    with pytest.raises(Fault):
        runner.run(failing, "first")
    runner.run(lambda: None, "second")
    with runner.shown_by(as_task):
        pass
    runner.run(lambda: None, "third")
    assert shown == [("first", 0), ("second", 0), "completed", ("third", policy.RETRIES), "completed"]
    assert len(tries) == policy.RETRIES + 1


THREADS = f"""
import signal
from concurrent.futures import ThreadPoolExecutor
from prefect.settings import get_current_settings
from slicewise.flows import campaign

def surroundings():
    return [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)], get_current_settings().model_dump()

def run(stop):
    return campaign({STEADY!r}, f"{{stop}}.zarr", {{"stop": stop}}, device="cpu").state

signal.signal(signal.SIGTERM, lambda *arguments: None)
before = surroundings()
with ThreadPoolExecutor(2) as threads:
    others = threads.map(run, [1000, 2000])
    print(run(3000), *others, surroundings() == before)
"""


@pytest.mark.slow
def test_campaigns_in_threads_leave_the_callers_signals_and_settings_alone(tmp_path):
    ended = python(tmp_path, THREADS)
    assert ended.stdout.split() == ["done", "done", "done", "True"], ended.stderr
    for stop in (1000, 2000, 3000):
        assert_steady(tmp_path / f"{stop}.zarr", stop)


def test_the_flow_and_the_command_line_take_every_option():
    defaults = {
        name: parameter.default for name, parameter in inspect.signature(campaign.fn).parameters.items()
    }
    assert (
        {field.name: defaults[field.name] for field in fields(Options)} == vars(Options()) == vars(RunFlags())
    )
    assert list(campaign.parameters.properties)[:4] == ["workload", "store", "params", "inputs"]


def test_options_are_given_by_name(store):
    with pytest.raises(TypeError, match="too many positional"):
        campaign("collatz", store, {"stop": 10}, None, False, "cpu")
    assert not store.exists()
