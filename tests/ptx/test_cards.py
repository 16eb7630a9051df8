"""`check` speaks of the user's card, or else tells which cards would refuse a kernel."""

import re
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("cuda.core")

from slicewise.cli import checking
from slicewise.kernels import KernelPass, Simulation, WorkloadError
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.ptx.assembler import validate
from slicewise.kernels.ptx.rewriter import registers
from slicewise.tasks.devices.discovery import Device, Discovery

# This sum is an instruction from compute capability 8.0 on, and is missing before.
WORKLOAD = """import numpy as np
from slicewise.kernels import KernelPass, Simulation
SOURCE = "__global__ void k(int* x) { *x = __reduce_add_sync(~0u, *x); }"
launch = KernelPass("k", source=SOURCE, grid=1, block=32, args=lambda s, p: s.x)
workload = Simulation([launch], state={"x": (np.int32, 1)}, steps=1)
"""


@pytest.fixture
def check(slicewise, tmp_path, monkeypatch):
    def with_cards(capabilities, *options):
        gpus = tuple(Device("cuda:0", "GPU-0", "", 1, 1, one) for one in capabilities)
        monkeypatch.setattr(checking, "discover", lambda: Discovery(gpus))
        return slicewise("check", "sum.py", *options)

    (tmp_path / "sum.py").write_text(WORKLOAD)
    return with_cards


@pytest.mark.slow
def test_it_compiles_for_the_card_or_for_the_option(check):
    status, out, errors = check(["6.1"])
    assert status == 1 and "__reduce_add_sync" in out and "for compute capability 6.1" in errors
    status, out, errors = check(["6.1"], "--arch", "sm_120")
    assert status == 0 and "refused" not in out and "for compute capability 12.0" in errors


@pytest.mark.slow
def test_with_neither_it_tells_where_the_kernel_would_be_refused(check):
    status, out, _ = check([])
    said = [line.partition(" capability ") for line in out.splitlines()]
    assert status == 0
    assert [name for what, _, name in said if "can run" in what] == ["8.6.", "9.0.", "12.0."]
    assert ", ".join(rest.partition(":")[0] for what, _, rest in said if "be refused" in what) == "6.1, 7.5"


@pytest.mark.slow
def test_it_finds_what_a_run_would_without_the_machine_code(monkeypatch):
    source = "__global__ void k(int* x) { for (int i = 0; i < x[1]; i++) x[0] = x[0] * x[0] + i; }"
    launch = KernelPass("k", source=source, grid=9999, block=32, args=lambda s, p: s.x)
    bound = bind(Simulation([launch], state={"x": (np.int32, 2)}, steps=1), {}, {})
    monkeypatch.setattr(registers, "OWN_REGISTERS", 64)
    monkeypatch.setattr(registers, "FEW_SPILLS", -1)
    checked, run = (
        bound.shape.compile_kernels((7, 5), replace(bound, will_run=will_run))[0]
        for will_run in (False, True)
    )
    assert checked.findings() == run.findings() and run.cubin and not checked.cubin
    assert run.pausable.ptx != checked.pausable.ptx == re.sub(r"maxnreg \d+", "maxnreg 64", run.pausable.ptx)
    with pytest.raises(WorkloadError, match="does not assemble for sm_75"):
        validate(run.pausable.ptx.replace("mov.u32", "mov.u33"), 75)


@pytest.mark.parametrize("arch", ["3.5", "ampere", "8"])
def test_a_bad_architecture_is_refused(check, arch):
    status, _, errors = check([], "--arch", arch)
    assert status == 2 and "such as 8.6" in errors


@pytest.mark.gpu
def test_it_finds_the_real_card(slicewise, tmp_path):
    (tmp_path / "sum.py").write_text(WORKLOAD.replace("__reduce_add_sync(~0u, *x)", "1"))
    status, out, errors = slicewise("check", "sum.py")
    assert status == 0 and "for compute capability" in errors and "can run on" not in out
