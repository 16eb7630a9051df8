import os
from pathlib import Path

import pytest


@pytest.fixture
def kernel_device(device, monkeypatch):
    """The `device` option for a campaign with kernels of the user's. Without a GPU, an interpreter runs those."""
    if device != "cpu":
        return "cuda:0"
    from interpreted_backend import install

    install(monkeypatch.setattr)
    monkeypatch.setenv(
        "PYTHONPATH", str(Path(__file__).parents[1] / "support/interpreted_gpu"), prepend=os.pathsep
    )
    return "cpu"
