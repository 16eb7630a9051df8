"""Programs whose device code was compiled in several files, and linked."""

import pytest

pytest.importorskip("cuda.core")

from serving import SOURCES, Served, executable, needs_nvcc
from slicewise.kernels.programs import cuda

pytestmark = [needs_nvcc, pytest.mark.slow]


# With no machine code, nvcc links its device runtime in too.
@pytest.mark.parametrize("card", ["-arch=sm_75", "-gencode=arch=compute_75,code=compute_75"])
def test_the_files_share_what_they_declare_and_nothing_else(device, tmp_path, card):
    program = executable("apart", str(SOURCES / "apart_other.cu"), "-rdc=true", card)
    assert cuda.obstacles(program, (7, 5), thorough=True) == []
    with Served(tmp_path, device, program) as served:
        assert served.run_with_kills(most_kills=2) == (0, f"a {14 * (5 + 3)}\nb 16\na {14 * (16 + 3)}\n")
