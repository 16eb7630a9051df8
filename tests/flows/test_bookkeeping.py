"""What Slicewise makes, reads and deletes in Prefect, on a private server, where no service does any of it."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

SETUP = """
from datetime import UTC, datetime, timedelta
from prefect import flow
from prefect.client.schemas.actions import ArtifactCreate, DeploymentScheduleCreate
from prefect.client.schemas.schedules import CronSchedule
from prefect.states import Completed, Running
from slicewise.flows import campaign, schedules
from slicewise.flows.queueing.entries import QueueEntry, StoredEntries
from slicewise.flows.server import all_pages, impatient_client, prefect_server
from slicewise.flows.service import retention
from slicewise.tasks.loop.slice_task import run_slice

def ticks(client):
    deployment, now = client.create_deployment(client.create_flow(campaign), "default"), datetime.now(UTC)
    hourly = CronSchedule(cron=f"{(now.minute + 30) % 60} * * * *")
    wanted = [DeploymentScheduleCreate(schedule=hourly, parameters={"store": one, "duration": "1h"}) for one in "abc"]
    made = client.create_deployment_schedules(deployment, wanted)
    backlog = {"start_time": (now - timedelta(hours=80)).isoformat(), "min_runs": 90}
    client.request("POST", f"/deployments/{deployment}/schedule", json=backlog)
    due = lambda: [(one.parameters["store"], one.expected_start_time) for one in schedules.due_runs(client, deployment)]
    runs = lambda: all_pages(client.read_flow_runs)
    coming = lambda: {one.parameters["store"] for one in runs() if one.expected_start_time > now}
    before = due()
    assert len(before) == 240
    schedules.remove(client, deployment, "a")
    assert sorted(due()) == [("b", before[0][1]), ("c", before[0][1])] and coming() == {"b", "c"}

    client.request("POST", f"/deployments/{deployment}/pause_deployment")
    schedules.catch_up(client, deployment, made)
    schedules.remove(client, deployment, "b")
    assert due() == [("c", before[0][1])] and not coming()

    entries = StoredEntries(client, deployment)
    for number in range(201):
        entries.put(QueueEntry(str(number), 0, number))
    assert len(entries.read()) == 201

def pruning(client):
    def run(of, name, state):
        made = client.create_flow_run(of, name=name, parameters={"store": "s"}, state=state)
        client.create_artifact(ArtifactCreate(key=name, type="markdown", data="", flow_run_id=made.id))
        slice_of(made, name)
        return made

    def slice_of(made, name):
        client.create_task_run(run_slice, made.id, name, name=f"slice 1 on {name}", state=Completed())

    run(campaign, "old", Completed())
    run(flow(lambda store: None, name="mine"), "mine", Completed())
    long = run(campaign, "long", Running())
    cutoff = datetime.now(UTC)
    slice_of(long, "later")
    run(campaign, "new", Completed())
    for delete in retention._deletions(client, cutoff):
        delete()
    kept = {"mine", "long", "new"}
    assert {one.name for one in client.read_flow_runs()} == {one.key for one in client.read_artifacts()} == kept
    assert {one.name.split()[-1] for one in client.read_task_runs()} == {"mine", "later", "new"}

def waiting(client):
    import asyncio, threading
    from prefect.flow_runs import wait_for_flow_run

    run = client.create_flow_run(flow(lambda: None, name="mine"), state=Running())
    threading.Timer(2, client.set_flow_run_state, (run.id, Completed())).start()
    assert asyncio.run(wait_for_flow_run(run.id, timeout=60)).state.is_completed()

def threads(client):
    from concurrent.futures import ThreadPoolExecutor
    from prefect.settings import PREFECT_API_URL

    assert ThreadPoolExecutor().submit(PREFECT_API_URL.value).result() == str(client.api_url).rstrip("/")
"""


@pytest.mark.parametrize("trial", ["ticks", "pruning", "waiting", "threads"])
def test_in_a_process_of_its_own(trial):
    program = f"{SETUP}\nwith prefect_server(), impatient_client() as client:\n    {trial}(client)"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
