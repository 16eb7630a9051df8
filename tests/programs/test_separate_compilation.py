"""Programs whose device code was compiled in several files, and linked."""

import subprocess

import pytest

pytest.importorskip("cuda.core")

from serving import SOURCES, Served, executable, needs_nvcc
from slicewise.kernels.launching.backends.cuda.driver import capability, devices
from slicewise.kernels.programs import cuda
from slicewise.kernels.programs.cuda.modules import PtxModule
from slicewise.kernels.ptx.lowering.steps import Resources
from slicewise.kernels.ptx.rounding.cubins import machine_code
from slicewise.kernels.ptx.rounding.opcodes import APPROXIMATE, tally
from slicewise.kernels.ptx.toolchain import compile_to_ptx

pytestmark = [needs_nvcc, pytest.mark.slow]


# With no machine code, nvcc links its device runtime in too.
@pytest.mark.parametrize("card", ["-arch=sm_75", "-gencode=arch=compute_75,code=compute_75"])
def test_the_files_share_what_they_declare_and_nothing_else(device, tmp_path, card):
    program = executable("apart", str(SOURCES / "apart_other.cu"), "-rdc=true", card)
    assert cuda.obstacles(program, (7, 5), thorough=True) == []
    with Served(tmp_path, device, program) as served:
        assert served.run_with_kills(most_kills=2) == (0, f"a {14 * (5 + 3)}\nb 16\na {14 * (16 + 3)}\n")


@pytest.mark.parametrize("options", [(), ("--use_fast_math",)])
def test_floats_round_as_where_each_file_is_assembled_by_itself(device, tmp_path, options):
    card = "-arch=sm_{}{}".format(*((7, 5) if device == "cpu" else capability(devices()[device])))
    program = executable(
        "rounding",
        str(SOURCES / "rounding_other.cu"),
        "-rdc=true",
        card,
        *options,
    )
    with Served(tmp_path, device, program) as served:
        served.run()
        assert served.process.ending.status == 0 and not served.server.take_notes()
    text = served.text()
    # (1 + 2^-12)^2 - 1 keeps its last term only if the product is fused with the sum.
    assert [float.fromhex(one) for one in text.split()[:2]] == [2**-11, 2**-11 + 2**-24]
    assert device == "cpu" or text == subprocess.run(program, capture_output=True, text=True).stdout


def test_a_constant_from_another_file_is_not_folded_into_an_approximation():
    """The assembler would take the reciprocal of 7 itself, and more exactly than the GPU."""
    sources = (SOURCES / f"{name}.cu" for name in ("rounding", "rounding_other"))
    parts = [
        compile_to_ptx(
            one.read_text().replace("#include", "//").partition("int main")[0], one.name, 75, ["-rdc=true"]
        )
        for one in sources
    ]

    def approximations(is_linked):
        _, cubin = PtxModule(parts, 75, is_linked).rewritten(
            "_Z4showffi", (1, 1, 1), 0, True, False, 2**38, Resources()
        )
        return tally(machine_code(cubin), 75)[APPROXIMATE]

    assert approximations(is_linked=True) > approximations(is_linked=False)
