"""A campaign has one meaning of its source, whichever compilers it meets."""

import os
import shutil
import tempfile
from dataclasses import replace

import pytest

pytest.importorskip("cuda.core")

from campaigns import WORKLOADS, run
from slicewise.kernels import WorkloadError
from slicewise.kernels.cpp.nvcc import compile_with_nvcc
from slicewise.kernels.cpp.program import CProgram, SourceFile
from slicewise.storage import read_results
from slicewise.storage.store import Store
from slicewise.tasks import create

WORKLOAD = """from dataclasses import dataclass
from slicewise.kernels import KernelPass, Simulation

@dataclass(frozen=True)
class Params:
    steps: int = 1

tell = KernelPass("meaning.cu:tell", grid=1, block=1, args=lambda s, p: (), options=["-DNDEBUG"])
workload = Simulation([tell], params=Params, state={}, steps=lambda p: p.steps, extend="steps")
"""


@pytest.fixture
def workload(tmp_path):
    shutil.copy(WORKLOADS / "programs/meaning.cu", tmp_path)
    (tmp_path / "meaning.py").write_text(WORKLOAD)
    return str(tmp_path / "meaning.py")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_a_campaign_goes_from_nvcc_to_nvrtc_and_records_both(workload, kernel_device, store, monkeypatch):
    run(workload, store, {"steps": 1}, device=kernel_device)
    run(workload, store, {"steps": 2}, device=kernel_device, extend=True)
    others = [one for one in os.environ["PATH"].split(os.pathsep) if not shutil.which("nvcc", path=one)]
    monkeypatch.setenv("PATH", os.pathsep.join(others))
    status = run(workload, store, {"steps": 3}, device=kernel_device, extend=True)
    assert list(read_results(store).text) == ["1 3 0", "2 3 0", "3 3 0"]
    assert [kind.split()[-2] for kind in status.kinds] == ["nvcc", "NVRTC"] and not status.findings


@pytest.mark.skipif(os.name != "posix", reason="the stand-in is a shell script")
def test_a_killed_compiler_leaves_no_files(tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    (nvcc := tmp_path / "nvcc").write_text('#!/bin/sh\ntouch "$TMPDIR/tmpxft" "$0.ran"; kill -9 $$\n')
    nvcc.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", None)
    with pytest.raises(WorkloadError, match="does not compile"):
        compile_with_nvcc(CProgram((SourceFile("x.cu", "int x;"),)), "", 90)
    assert (tmp_path / "nvcc.ran").exists() and not list(temporary.iterdir())


@pytest.mark.slow
def test_one_that_a_release_began_keeps_its_reading_and_says_so(workload, kernel_device, store):
    create(workload, store)
    Store(store).update(lambda head: replace(head, manifest=replace(head.manifest, first_format=2)))
    status = run(workload, store, device=kernel_device)
    assert status.state == "done" and list(read_results(store).text) == ["1 1 1"]
    assert ["otherwise than nvcc does" in one.message for one in status.findings] == [True]
