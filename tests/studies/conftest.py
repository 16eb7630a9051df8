import tarfile

import pytest
from released.make import HERE


@pytest.fixture(scope="session")
def kept(tmp_path_factory):
    """A folder of released stores, of every shape and in every state, which cost no compiling. Tests only read it."""
    folder = tmp_path_factory.mktemp("kept")
    with tarfile.open(HERE / "stores_1_fields.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder
