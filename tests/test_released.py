"""Stores that a release wrote, and the programs that it ran, work in every later one."""

import tarfile

import numpy as np
import pytest
from campaigns import option, run
from released.make import HERE, SHAPES
from slicewise.storage import read_results, read_status
from slicewise.storage.head import FORMAT
from slicewise.storage.store import Store
from slicewise.storage.verify import find_damage


def everything(store):
    results = read_results(store)
    frames = {name: taken[:] for name, taken in results.frames.items()}
    return results.done, results.totals, dict(results.records), dict(results.state), frames


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_half_finished_store_resumes_to_the_bits_of_the_finished_one(tmp_path, device, number, shape):
    with tarfile.open(HERE / f"stores_{number}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    half, done = (tmp_path / f"{shape}-{name}.zarr" for name in ("half", "done"))
    assert [read_status(store).state for store in (half, done)] == ["interrupted", "done"]
    assert read_status(half).checkpoints >= 5 and read_results(done).records.rows >= 20
    assert run(f"{HERE}/programs_{number}.py:{shape}", half, device=option(device)).state == "done"
    np.testing.assert_equal(everything(half), everything(done))
    assert not find_damage(Store(half)) and not find_damage(Store(done))
