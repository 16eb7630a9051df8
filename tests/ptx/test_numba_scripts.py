"""A `@cuda.jit` script gives its kernel, and must not launch it natively as it is imported."""

import subprocess
import sys

import pytest

pytest.importorskip("cuda.core")

from slicewise.kernels import WorkloadError
from slicewise.kernels.loading.finding import Location, load

pytestmark = pytest.mark.filterwarnings("ignore:.*Grid size 1")

SCRIPT = """
from numba import cuda

@cuda.jit
def fill(x):
    x[0] = 1

def main():
    fill[1, 1](None)

"""
WORKLOAD = """
from slicewise.kernels import KernelPass, Simulation
workload = Simulation([KernelPass({}, grid=1, block=1, args=lambda s, p: s.x)], state={{"x": (int, 1)}}, steps=1)
"""
IMPORTS = {
    "fill": "from script import fill",
    "mine": "from script import fill as mine",
    "script.fill": "import script",
    "kernel=fill": "from script import *",
}


def loaded(folder, host_code, name="fill", start=None, reference=None):
    (folder / "script.py").write_text(SCRIPT + host_code)
    (folder / "ported.py").write_text((start or IMPORTS[name]) + WORKLOAD.format(name))
    return load(Location.of(reference or folder / "ported.py"))


@pytest.mark.parametrize("name", IMPORTS)
@pytest.mark.parametrize(
    "host_code", ["fill[1, 1](None)", "main()", "for _ in range(9):\n    fill.forall(8)(None)"]
)
def test_a_launch_on_import_is_refused_before_it_runs(tmp_path, host_code, name):
    with pytest.raises(WorkloadError, match=r"script\.py, line 1[12], launches fill .*__main__"):
        loaded(tmp_path, host_code, name)


@pytest.mark.parametrize("reference", ["ported.py", "ported:workload"])
@pytest.mark.parametrize(
    "host_code",
    [
        "if len(__name__):\n    main()",
        "k = fill[128, 1]\nk(None)",
        "class Solver:\n    def run(self):\n        main()\nSolver().run()",
        "try:\n    main()\nexcept Exception:\n    pass",
    ],
)
def test_so_is_one_that_is_reached_in_any_other_way(tmp_path, monkeypatch, host_code, reference):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(WorkloadError, match=r"script\.py, line 1\d, launches fill"):
        loaded(tmp_path, host_code, reference=reference)


@pytest.mark.slow
def test_the_guard_holds_if_the_script_is_the_first_to_import_numba_and_is_lifted_afterwards(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT + "main()")
    program = """
import sys
from slicewise.kernels.loading.finding import Location, load
assert "numba.cuda" not in sys.modules
try:
    load(Location.of("script.py"))
finally:
    print(sys.modules["numba.cuda.dispatcher"].ForAll.__call__.__qualname__)
"""
    ended = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert "line 11, launches fill" in ended.stderr and ended.stdout == "ForAll.__call__\n"


def test_host_code_that_finds_no_driver_is_told_of_the_guard(tmp_path):
    with pytest.raises(WorkloadError, match=r"(?s)script\.py.*uses the GPU whenever .*__main__"):
        loaded(tmp_path, "raise cuda.CudaSupportError('Error at driver init')")


def test_so_is_one_in_the_workloads_own_file(tmp_path):
    with pytest.raises(WorkloadError, match=r"ported\.py, line 11, launches fill"):
        loaded(tmp_path, "", start=SCRIPT + "main()")


@pytest.mark.parametrize(
    "host_code",
    [
        "if __name__ == '__main__':\n    main()",
        "try:\n    if __name__ == '__main__':\n        main()\nfinally:\n    pass",
        "class Solver:\n    def run(self):\n        main()\nsolver = Solver()",
        "def make():\n    return lambda: main()\nlaunch = make()",
        "[int][0](5)",
    ],
)
def test_other_scripts_give_their_kernel(tmp_path, host_code):
    assert len(loaded(tmp_path, host_code).passes) == 1


@pytest.mark.parametrize("other", ["from script import fill\nfill[1, 1](None)", "def half_saved("])
def test_a_file_that_loading_does_not_import_may_hold_anything(tmp_path, other):
    (tmp_path / "other.py").write_text(other)
    assert (
        len(loaded(tmp_path, "", start="from script import fill\ndef plot():\n    import other").passes) == 1
    )
