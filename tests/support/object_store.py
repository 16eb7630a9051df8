"""S3 on loopback: SeaweedFS, and a server that forgets conditions."""

import json
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from campaigns import wait_until

KEY, SECRET = "dummy-key-id", "dummy-secret-key"
BUCKET = "campaigns"


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_SESSION_TOKEN": "",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextmanager
def seaweedfs(folder):
    """Gives the environment in which s3://campaigns is a new, empty bucket."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed, so stores on S3 are not tested (see .ci/run)")
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        "weed",
        "server",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3.ip.bind=127.0.0.1",
    ]
    command += ["-s3", f"-s3.config={folder / 's3.json'}", "-s3.port.iceberg=0", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=256", "-volume.max=100", "-volume.minFreeSpace=0"]
    command += ["-master.raftHashicorp", "-master.electionTimeout=1s"]
    command += [f"-{name}={port}" for name, port in ports.items()]

    def has_bucket():
        try:
            httpx.get(f"http://127.0.0.1:{ports['s3.port']}/healthz", trust_env=False)
            return httpx.post(
                f"http://127.0.0.1:{ports['filer.port']}/buckets/{BUCKET}/", trust_env=False
            ).is_success
        except httpx.TransportError:
            return False

    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as server,
    ):
        try:
            wait_until(has_bucket)
            yield environment(ports["s3.port"])
        finally:
            server.kill()
