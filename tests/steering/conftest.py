import shutil

import pytest
from campaigns import WORKLOADS, run


@pytest.fixture(scope="session")
def after_20_steps(tmp_path_factory):
    store = tmp_path_factory.mktemp("old") / "old.zarr"
    run(f"{WORKLOADS}/drift.py:simulation", store, {"steps": 20})
    return store


@pytest.fixture
def old(after_20_steps, tmp_path):
    """A finished campaign of `workloads/drift.py`."""
    return shutil.copytree(after_20_steps, tmp_path / "old.zarr")
