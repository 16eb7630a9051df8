"""The rewritten kernel rounds as the native one does, on each card, or has a note. This reads their machine code."""

from collections import Counter

import pytest

pytest.importorskip("cuda.core")

from pausing import Case
from slicewise.kernels.ptx.assembler import assemble
from slicewise.kernels.ptx.rounding import opcodes
from slicewise.kernels.ptx.rounding.cubins import machine_code
from slicewise.kernels.ptx.toolchain import compile_to_ptx

FORMS = 3
CARDS = [61, pytest.param(75, marks=pytest.mark.slow), pytest.param(90, marks=pytest.mark.slow), 120]
SINE = (
    "__device__ __noinline__ float f(float a, int n) { for (a = __sinf(a); n > 1; n /= 3) a *= a; return a; }"
)


def builds(body, architecture, *options, before=""):
    """The counts of operations in the native code and in each rewritten form, and the notes about rounding."""
    source = f'{before}\nextern "C" __global__ void k(float* x, float a, float b, int n) {{\n{body}\n}}'
    ptx = compile_to_ptx(source, "k.cu", architecture, options)
    pausable = Case(ptx, "k", 0, grid=(8, 1, 1), architecture=architecture).rewritten(1)
    native, found = (
        opcodes.tally(machine_code(assemble(text, architecture)), architecture)
        for text in (ptx, pausable.ptx)
    )
    assert not any(count % FORMS for kind, count in found.items() if kind != opcodes.UNKNOWN)
    found = Counter({kind: count // FORMS for kind, count in found.items()})
    return native, found, [note.text for note in pausable.notes if not note.may_vary]


@pytest.mark.parametrize("architecture", CARDS)
@pytest.mark.parametrize(
    ("body", "options", "fused", "approximate"),
    [
        ("x[0] = x[1] / x[2] + x[3];", ["--use_fast_math"], 1, 1),
        ("x[0] = __fdividef(x[1], x[2]) - x[3] * x[4];", [], 1, 1),
        ("x[0] = x[1] / x[2] + x[3] / x[4];", ["--prec-div=false"], 1, 2),
        ("x[threadIdx.x] *= 1.0f - a * b;", [], 1, 0),  # The same in all lanes.
        ("x[0] = __sinf(gridDim.x); x[1] = __fdividef(a, gridDim.x);", [], 0, 2),
        ("x[0] = __sinf(__cosf(3.f) * 2.5f);", [], 0, 0),
    ],
)
def test_fusions_and_approximations_stay_as_they_are(architecture, body, options, fused, approximate):
    native, found, notes = builds(body, architecture, *options)
    assert (native[opcodes.FUSED], native[opcodes.APPROXIMATE]) == (fused, approximate)
    assert found == native and not notes


def test_an_inlined_argument_is_not_taken_for_a_constant():
    _, found, notes = builds("x[0] = f(7.f, n); x[1] = f(5.f, n);", 90, before=SINE)
    assert found[opcodes.APPROXIMATE] == 2 and not notes


def test_an_opcode_that_is_not_known_gives_a_note(monkeypatch):
    monkeypatch.setattr(opcodes, "_OF_FAMILY", opcodes._OF_FAMILY | {12: {}})
    *_, notes = builds("x[threadIdx.x] *= 1.0f - a * b;", 120)
    assert len(notes) == 1 and "k.cu, line 3" in notes[0] and "sm_120 is not known" in notes[0]


def test_a_card_that_is_not_known_gives_a_note_unless_nothing_could_differ(monkeypatch):
    monkeypatch.setattr(opcodes, "VOLTA_AND_LATER", ())
    assert "sm_90 is not known" in builds("x[0] = a * b - x[1];", 90)[2][0]
    assert not builds("x[0] = a * b;", 90)[2]


@pytest.mark.slow
@pytest.mark.main_use
def test_a_workload_with_floats_can_pause_on_pascal():
    from slicewise.kernels.declaration.workload import bind
    from slicewise.kernels.launching.backends.selection import compile_python
    from slicewise.kernels.python.compiler.cuda.target import CudaTarget
    from slicewise.kernels.workloads import lorenz

    program = compile_python(CudaTarget((6, 1)), bind(lorenz.workload, {}, {}), is_pausing=True)
    assert program.refusal == "" and program.pausable[0].places
