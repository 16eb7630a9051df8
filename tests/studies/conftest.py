import tarfile

import pytest
from released.make import HERE


@pytest.fixture(autouse=True)
def locks_of_its_own(tmp_path_factory, monkeypatch):
    """A queue locks its devices in the user's folder."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture(scope="session")
def kept(tmp_path_factory):
    """A folder of released stores, of every shape and in every state, which cost no compiling. Tests only read it."""
    folder = tmp_path_factory.mktemp("kept")
    with tarfile.open(HERE / "stores_1_fields.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder
