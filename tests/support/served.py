"""A real `slicewise serve` on loopback, and the ways in which a user talks to it."""

import json
import os
import subprocess
import sys
import time
from base64 import b64encode
from contextlib import suppress

import httpx
import psutil
from campaigns import command, running_module, start, wait_until
from object_store import free_ports

PREFECT = [sys.executable, "-m", "prefect"]


def eventually(condition, seconds=120):
    """For questions to the server, which has better things to do than answer fifty a second."""
    return wait_until(lambda: condition() or time.sleep(0.4), seconds)


def family(pid):
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def signal_all(processes, *actions):
    for action in actions:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                action(process)


def pull_the_plug(popen):
    """All are frozen before any is killed, so that none sees another die."""
    if popen.poll() is None:
        signal_all(family(popen.pid), psutil.Process.suspend, psutil.Process.kill)
    popen.wait()


class Served:
    def __init__(self, folder, password=None):
        self.folder, (self.port,) = folder, free_ports(1)
        self.url = f"http://127.0.0.1:{self.port}/api"
        self.environment = {**os.environ, "PREFECT_HOME": str(folder), "NO_PROXY": "127.0.0.1"}
        self.environment["NUMBA_NUM_THREADS"] = "1"  # Leave a core for the server.
        self.environment["XDG_STATE_HOME"] = str(
            folder
        )  # So that other tests' queues share no locks with it.
        if password:
            self.environment |= {
                "PREFECT_SERVER_API_AUTH_STRING": password,
                "PREFECT_API_AUTH_STRING": password,
            }
        self.configured = {**self.environment, "PREFECT_API_URL": self.url}
        self.api = httpx.Client(base_url=self.url, trust_env=False, timeout=60, auth=self.sign)

    @property
    def password(self):
        return json.loads((self.folder / "slicewise-server.json").read_text())["password"]

    def sign(self, request):
        """Each start has a new password."""
        request.headers["Authorization"] = f"Basic {b64encode(self.password.encode()).decode()}"
        return request

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        pull_the_plug(self.process)
        self.api.close()

    def start(self):
        with (self.folder / "log").open("w") as log:
            self.process = start("serve", "--port", self.port, env=self.environment, stdout=log, stderr=log)
        wait_until(lambda: "Serving campaign/default" in self.log or self.process.poll() is not None, 240)
        assert self.process.poll() is None, self.log

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def server(self):
        (found,) = running_module("slicewise.flows.server_process", self.process.pid)
        return found

    def answers(self):
        try:
            return self.api.get("/health").is_success
        except httpx.TransportError:
            return False

    def slicewise(self, *arguments):
        """With no PREFECT_API_URL: it has to find the server itself."""
        return command(*arguments, env=self.environment)

    def prefect(self, *arguments, **environment):
        arguments, environment = [*PREFECT, *map(str, arguments)], {**self.environment, **environment}
        environment["PYTHONIOENCODING"] = "utf-8"  # Prefect prints what a pipe on Windows cannot encode.
        return subprocess.run(
            arguments, env=environment, cwd=self.folder, capture_output=True, encoding="utf-8"
        )

    def post(self, path, **body):
        return self.ask("POST", path, json=body)

    def ask(self, *arguments, **options):
        while (reply := self.api.request(*arguments, **options)).status_code == 503:  # SQLite is busy.
            time.sleep(0.1)
        return reply.raise_for_status().json()

    def deployment(self, name="default"):
        return self.ask("GET", f"/deployments/name/campaign/{name}")

    def submit(self, name="default", tags=(), **parameters):
        path = f"/deployments/{self.deployment(name)['id']}/create_flow_run"
        return self.post(path, parameters=parameters, tags=tags, state={"type": "SCHEDULED"})["id"]

    def run(self, run_id):
        return self.ask("GET", f"/flow_runs/{run_id}")

    def ending(self, run_id):
        """Waits for the run's final state."""
        final = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
        return eventually(lambda: (state := self.run(run_id)["state"])["type"] in final and state)

    def runs(self, store, *states):
        found = self.post(
            "/flow_runs/filter", flow_runs={"state": {"name": {"any_": states}}}, sort="START_TIME_ASC"
        )
        return [run for run in found if run["parameters"].get("store") == str(store)]

    def tasks(self, run_id):
        found = []  # Prefect gives 200 at a time.
        while page := self.post("/task_runs/filter", flow_runs={"id": {"any_": [run_id]}}, offset=len(found)):
            found += page
        return found

    def events(self, store):
        found = self.post("/events/filter", filter={"event": {"prefix": ["slicewise."]}})["events"]
        return [event["event"] for event in found if event["payload"]["store"] == str(store)]
