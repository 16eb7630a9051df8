"""A `@cuda.jit` script gives its kernel, and must not launch it natively as it is imported."""

import pytest

pytest.importorskip("cuda.core")

from slicewise.kernels import WorkloadError
from slicewise.kernels.loading import Location, load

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


def loaded(folder, host_code, name="fill", start=None):
    (folder / "script.py").write_text(SCRIPT + host_code)
    (folder / "ported.py").write_text((start or IMPORTS[name]) + WORKLOAD.format(name))
    return load(Location.of(folder / "ported.py"))


@pytest.mark.parametrize("name", IMPORTS)
@pytest.mark.parametrize(
    "host_code", ["fill[1, 1](None)", "main()", "for _ in range(9):\n    fill.forall(8)(None)"]
)
def test_a_launch_on_import_is_refused_before_it_runs(tmp_path, host_code, name):
    with pytest.raises(WorkloadError, match=r"script\.py, line 11, launches fill .*__main__"):
        loaded(tmp_path, host_code, name)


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
