"""How long the commands take to get going, each in a new process."""

import subprocess
import sys
import time

from harness.figures import Figure
from slicewise.storage import read_status

COMMAND = [sys.executable, "-m", "slicewise.cli"]
REPEATS = 5

# On the private server, which starts sooner than Prefect's own temporary one: the stricter baseline.
EMPTY_FLOW = """
import time
from slicewise.flows.server import some_server
from prefect import flow
with some_server(lambda: None):
    flow(lambda: print(time.time()), name="empty")()
"""
COMPILE = """
import sys, time
from slicewise.tasks.options import Options
from slicewise.tasks.planning.request import Request
from slicewise.tasks.loop.session import Session
with Session(Request("pseudoprimes", sys.argv[1], {"stop": 1000}, options=Options(device=sys.argv[2]))) as session:
    session.prepare()
    print(time.time())
"""


def first_launch(bench):
    flow, compiling = (
        _until_printed(EMPTY_FLOW),
        _until_printed(COMPILE, bench.new_store(), bench.device.name),
    )
    began = time.time()
    # One launch does it all, so its checkpoint follows the first launch by one commit.
    seconds = read_status(_tiny_campaign(bench)).checkpointed - began
    basis = (
        f"{seconds:.1f} s on {bench.device.name}; an empty flow {flow:.1f} s; the compile {compiling:.1f} s"
    )
    yield Figure(
        "start to first launch, beyond the longer baseline",
        seconds - max(flow, compiling),
        "s",
        most=3,
        basis=basis,
    )


def quick_commands(bench):
    for arguments in (["status", _tiny_campaign(bench)], ["--help"]):
        times = []
        for _ in range(REPEATS):
            began = time.perf_counter()
            _output(*COMMAND, *arguments)
            times.append(time.perf_counter() - began)
        yield Figure(arguments[0], sorted(times)[REPEATS // 2], "s", most=1, basis=f"the median of {REPEATS}")


def _tiny_campaign(bench):
    store = bench.new_store()
    _output(*COMMAND, "run", "pseudoprimes", store, "-p", "stop=1000", "--device", bench.device.name)
    return store


def _until_printed(script, *arguments):
    began = time.time()
    return float(_output(sys.executable, "-c", script, *arguments)) - began


def _output(*command):
    ended = subprocess.run(command, capture_output=True, text=True)
    if ended.returncode:
        raise RuntimeError(ended.stderr)
    return ended.stdout
