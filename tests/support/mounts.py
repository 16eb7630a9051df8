"""Real file systems, which only root on Linux can mount."""

import subprocess
import sys
from contextlib import contextmanager

import pytest


@contextmanager
def mounted(folder, *arguments):
    if sys.platform != "linux":
        pytest.skip("mounting needs Linux")
    folder.mkdir(exist_ok=True)
    if refusal := subprocess.run(["mount", *arguments, folder], capture_output=True, text=True).returncode:
        pytest.skip(f"this system does not let this user mount (status {refusal})")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
