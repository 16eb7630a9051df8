"""A whole program that a release saved within a launch goes on in every later one."""

import json
import sys
import tarfile

import pytest

pytest.importorskip("cuda.core")
if sys.platform != "linux":
    pytest.skip("needs Linux", allow_module_level=True)

from campaigns import run
from pydantic import TypeAdapter
from released.make import HERE
from slicewise.kernels import WorkloadError
from slicewise.kernels.programs.cuda import state
from slicewise.kernels.programs.cuda.checkpoint import CheckpointReader
from slicewise.kernels.programs.process.native import layout
from slicewise.kernels.programs.process.saving.kernel_state import check_processor
from slicewise.storage import images, read_results, read_status
from slicewise.storage.store import Store
from slicewise.tasks import verify
from stored_fields import declared_fields, filled_fields

SUMS = [sum(n * pow(3, count - 1 - n, 2**32) for n in range(count)) % 2**32 for count in (600, 300000, 900)]
OUTPUT = [*map(str, SUMS), f"{SUMS[1]} 1010101 3 7 3 32"]
# These need a second device, a failure, a note or another moment. The JSON has their names all the same.
UNFILLED = """
    Allocation.device CudaEvent.device CudaStream.device MappedChunk.device ParkedCall.device StreamQueue.device
    DeviceState.error ParkedCall.prints ParkedCall.reply ProgramState.host_work ProgramState.notes ProgramState.text
"""


@pytest.fixture
def stores(tmp_path):
    with tarfile.open(HERE / "stores_3_program.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def image_of(path):
    store = Store(path)
    return images.read(store.files, store.read().midsteps[0].saved)


def assert_finished(store):
    results = read_results(store)
    assert (results.outcome, list(results.text)) == ("done", OUTPUT)
    assert b"".join(results.stderr.blocks()) == b"no zone\nno error\n" and verify(store) == []


def test_a_finished_program_gives_its_output_and_its_inputs(stores):
    assert_finished(stores / "program-done.zarr")
    assert "TZ" in images.read_inputs(Store(stores / "program-done.zarr").files)["variables"]


def test_a_paused_program_is_read_and_is_of_this_version(stores):
    half = stores / "program-half.zarr"
    launch, (about, _) = read_status(half).paused_launch, image_of(half)
    assert launch.step == 2 and "add_up" in launch.kernel and launch.threads
    assert list(read_results(half).text) == OUTPUT[:1] and verify(half) == []
    assert about["version"] == layout.VERSION


def test_its_image_fills_each_field_of_the_devices_and_is_encoded_as_it_was_stored(stores):
    stored = CheckpointReader(image_of(stores / "program-half.zarr")[1]["devices"]).sized()
    adapter = TypeAdapter(state.ProgramState)
    found = adapter.validate_json(stored)
    assert json.loads(adapter.dump_json(found)) == json.loads(stored)
    assert set(declared_fields(state.ProgramState)) - set(filled_fields(found)) == set(UNFILLED.split())


@pytest.mark.slow
@pytest.mark.main_use
@pytest.mark.parametrize("device", ["cpu"])  # The interpreter saved its threads.
def test_it_goes_on_to_its_end(stores, kernel_device, monkeypatch):
    half = stores / "program-half.zarr"
    try:
        check_processor(image_of(half)[0]["processor"])
    except WorkloadError as refusal:
        pytest.skip(str(refusal))
    monkeypatch.delenv("TZ", raising=False)
    status = run(str(HERE / "programs_3_whole.cu"), half, device=kernel_device)
    assert not status.history_counts.keys() & {"change", "damage"}
    assert_finished(half)
