"""The recipes in deploy/, as far as they can be tried without a boot or a cluster."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from campaigns import COMMAND, STEADY, checkpoints, wait_until
from slicewise.storage import read_status
from slicewise.storage.pausing import pause

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("unit", ["slicewise.service", "slicewise-worker.service"])
def test_systemd_accepts_the_unit(unit, tmp_path):
    text = (DEPLOY / unit).read_text().replace("/opt/slicewise/bin", str(Path(sys.executable).parent))
    (tmp_path / unit).write_text(text)
    ended = subprocess.run(["systemd-analyze", "verify", tmp_path / unit], capture_output=True, text=True)
    assert ended.returncode == 0 and unit not in ended.stderr, ended.stderr


@pytest.mark.skipif(os.name != "posix", reason="Slurm runs on POSIX")
@pytest.mark.slow
def test_the_slurm_script_checkpoints_and_requeues_unless_the_campaign_is_paused(tmp_path):
    store, asked = tmp_path / "my $store.zarr", tmp_path / "asked"
    for name, line in {
        "slicewise": f'exec {shlex.join(COMMAND)} "$@"',
        "scontrol": f'echo "$@" >> {asked}',
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    environment = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "17"}
    script = [
        "bash",
        DEPLOY / "campaign.sbatch",
        STEADY,
        store,
        "-p",
        "stop=1e15",
        "-p",
        "every=1e6",
        "--device=cpu",
    ]

    with subprocess.Popen(script, env=environment) as job:
        before = wait_until(lambda: checkpoints(store))
        job.send_signal(signal.SIGUSR1)
    assert job.returncode == 0 and checkpoints(store) > before
    assert asked.read_text() == "requeue 17\n"

    pause(store)
    subprocess.run(script, env={**environment, "SLURM_RESTART_COUNT": "1"}, check=True, timeout=60)
    assert read_status(store).state == "paused"
