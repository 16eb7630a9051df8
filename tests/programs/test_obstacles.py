"""What is known of an executable before it starts, and the library that is built for it."""

import shutil
import subprocess
from pathlib import Path

import pytest

pytest.importorskip("cuda.core")

from serving import Served, executable, needs_nvcc
from slicewise.kernels.errors import ResultError
from slicewise.kernels.programs.cuda import obstacles, runtime_for
from slicewise.kernels.programs.cuda.executable import building

pytestmark = [needs_nvcc, pytest.mark.slow]


def sentence_with(found, *words):
    (sentence,) = (one for one in found if all(word in one for word in words))
    return sentence


def test_all_are_listed_at_once():
    quick = obstacles(executable("obstacles"), (7, 5))
    for words in (
        "cudaGraphCreate one by one",
        "cudaFreeArray plain memory",
        "cublasCreate_v2",
        "cuInit",
        "system",
    ):
        quick.remove(sentence_with(quick, *words.split()))
    assert quick == []
    assert "barrier" in sentence_with(obstacles(executable("obstacles"), None, thorough=True), "partial")


def test_those_in_the_users_own_library_are_found(tmp_path):
    library = executable("obstacles", "-shared", "-Xcompiler=-fPIC", "-Dmain=work")
    (tmp_path / "main.cpp").write_text("int work(); int main() { return work(); }")
    shutil.copy(library, own := tmp_path / "libown.so")
    built = tmp_path / "main"
    subprocess.run(
        ["g++", tmp_path / "main.cpp", "-o", built, f"-L{tmp_path}", "-lown", f"-Wl,-rpath={tmp_path}"]
    )
    assert sentence_with(obstacles(built, (7, 5)), "cuInit").startswith("libown.so calls")
    own.unlink()
    assert "LD_LIBRARY_PATH" in sentence_with(obstacles(built, (7, 5)), "libown.so")


@pytest.mark.parametrize(
    ("options", "capability", "remedy"),
    [
        (["-cudart=static"], (7, 5), "`-cudart shared`"),
        (["-gencode=arch=compute_75,code=sm_75"], (7, 5), "no PTX"),
        (
            ["-arch=sm_80"],
            (7, 5),
            "only for compute_80, which this GPU cannot use. Build it with -arch=sm_75",
        ),
        (["-arch=sm_80"], (8, 9), None),
        (["-arch=sm_80"], None, None),
        (["--no-compress"], (7, 5), None),
        (["-Xfatbin=-compress-all", "--compress-mode=speed"], (7, 5), None),
    ],
)
def test_how_it_was_built(options, capability, remedy):
    found = obstacles(executable("stepping", *options), capability, thorough=True)
    assert [remedy in one for one in found] == ([True] if remedy else [])


def test_what_is_no_executable(tmp_path):
    assert "not an executable for Linux on x86-64" in sentence_with(obstacles(Path(__file__), None))
    assert "cannot be read" in sentence_with(obstacles(tmp_path / "missing", None))


@pytest.mark.parametrize("major", building.MAJOR_VERSIONS)
def test_the_library_has_each_symbol_that_passes(major, monkeypatch, tmp_path):
    monkeypatch.setattr(building, "runtime_version", lambda executable: major)
    try:
        (tmp_path / "library").write_bytes(runtime_for(tmp_path).library)
    except building.WorkloadError as error:
        assert major == 13 and "slicewise[cu13]" in str(error)
        return
    listed = subprocess.check_output(
        ["nm", "-D", "--defined-only", "-j", tmp_path / "library"], text=True
    ).split()
    assert {name for name in listed if "@" in name} >= {
        f"{one}@@libcudart.so.{major}" for one in building.PROVIDED
    }


def test_a_kernel_that_is_refused_is_named_at_its_launch(tmp_path):
    source = tmp_path / "partial.cu"
    source.write_text(
        '__global__ void partial() { asm volatile("bar.sync 1, 64;"); }\n'
        "int main() { partial<<<1, 1>>>(); return cudaDeviceSynchronize(); }"
    )
    refusal = pytest.raises(ResultError, match=r"The kernel partial cannot run.*barrier")
    with Served(tmp_path, "cpu", executable(str(tmp_path / "partial"))) as served, refusal:
        served.run()
