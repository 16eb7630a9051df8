"""Where the memory of kernels that pause lies."""

from dataclasses import replace

import pytest
from slicewise.kernels import KernelPass, Simulation, WorkloadError
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.ptx.addresses import ADDRESSES, GIB
from workloads import long_work


def test_all_lie_where_cards_under_windows_grant_addresses():
    assert list(ADDRESSES) == sorted(set(ADDRESSES))
    assert (ADDRESSES.state, ADDRESSES.end, ADDRESSES.of_module(63)) == (128 * GIB, 512 * GIB, 510 * GIB)


def test_only_kernel_passes_of_format_2_keep_their_former_base(tmp_path):
    pytest.importorskip("cuda.core")
    (source := tmp_path / "k.cu").write_text("__global__ void k() {}")
    kernel = KernelPass(f"{source}:k", grid=1, block=1, args=lambda s, p: ())
    passes, python = (bind(one, {}, {}) for one in (Simulation([kernel], steps=1), long_work.sweep))
    former = replace(passes, first_format=2).addresses
    assert (former.state, former.of_module(1)) == (0x2000_0000_0000, 0x20C1_0000_0000)
    assert passes.addresses == python.addresses == replace(python, first_format=2).addresses == ADDRESSES


@pytest.mark.gpu
def test_what_outgrows_its_addresses_is_refused(gpu):
    from pausing import Case
    from slicewise.kernels.launching.backends.cuda import driver

    refusal = pytest.raises(WorkloadError, match="room for 14 GiB of tables, and 15")
    with Case("", "", 0, gpu=driver.devices()[gpu]).machine() as machine, refusal:
        machine.map(ADDRESSES.tables, 15 * GIB)
