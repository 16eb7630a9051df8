"""What Numba, CuPy and PyCUDA give their kernels either works, or is refused with the way round."""

import enum
from collections import namedtuple

import numpy as np
import pytest

pytest.importorskip("cuda.core")

from campaigns import run
from hypothesis import given
from hypothesis.extra.numpy import basic_indices
from numba import cuda
from slicewise.kernels import KernelPass, Simulation, WorkloadError
from slicewise.kernels.cuda_kernels.values import Array
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.loading.finding import Location, load
from slicewise.storage import read_results

Settings = namedtuple("Settings", "gain offset")
Edge, Side = enum.IntEnum("Edge", "OPEN PERIODIC"), enum.Enum("Side", "LEFT RIGHT")
BODY = np.dtype([("mass", "f8"), ("count", "i4")], align=True)
SOURCE = """
enum class Side { LEFT = 1, RIGHT };
namespace tally { __managed__ int counts[2]; }
__global__ void choose(float* x, Side side) {
    x[0] = side == Side::RIGHT ? 5 : 7;
    tally::counts[1] += tally::counts[0];
}
__global__ void rows(float** rows) { rows[0][0] = 1; }
"""


@given(basic_indices((3, 4, 5)), basic_indices((3, 4, 5)))
def test_a_view_has_the_elements_that_it_has_in_numpy(index, of_transposed):
    values = np.arange(60, dtype=np.int16).reshape(3, 4, 5)
    array = Array("s.x", values.dtype, values.shape)
    for view, expected in (
        (array[index], values[index]),
        (array.reshaped((5, 4, 3)).transposed()[of_transposed], values.reshape(5, 4, 3).T[of_transposed]),
    ):
        found = np.ndarray(view.shape, view.dtype, values, view.offset, view.strides)
        assert found.tolist() == expected.tolist() and (view.layout == "C") == found.flags.c_contiguous


@cuda.jit
def mixed(column, masses, bodies, settings, edge, side):
    i = cuda.grid(1)
    column[i] = settings.gain * masses[i] + settings.offset + bodies[i].count
    column[i] += 100 * (edge == Edge.PERIODIC) + 1000 * (side == Side.RIGHT)


@pytest.mark.slow
def test_numba_takes_views_records_named_tuples_and_enums(kernel_device, store):
    def args(s, p):
        return s.x[::-1, 1], s.bodies["mass"], s.bodies, Settings(2.0, 3), Edge.PERIODIC, Side.RIGHT

    state = {"x": ("d", (2, 2)), "bodies": np.array([(0.5, 10), (1.5, 20)], BODY)}
    run(
        Simulation([KernelPass(mixed, grid=1, block=2, args=args)], state=state, steps=1),
        store,
        device=kernel_device,
    )
    assert read_results(store).state["x"].tolist() == [[0, 1126], [0, 1114]]


@pytest.mark.gpu
def test_a_signature_gets_the_column_order_that_it_asks_for(store, tmp_path):
    (tmp_path / "signed.py").write_text(
        "import numpy as np\nfrom numba import cuda\nfrom slicewise.kernels import *\n"
        "@cuda.jit('void(float64[::1], float64[::1, :])')\ndef k(o, a):\n    o[0] = a[0, 1]\n"
        "launch = KernelPass(k, grid=1, block=1, args=lambda s, p: (s.o, np.arange(6.0).reshape(2, 3).copy('F')))\n"
        "workload = Simulation([launch], state={'o': (float, 1)}, steps=1)"
    )
    run(str(tmp_path / "signed.py"), store, device="cuda:0")
    assert read_results(store).state["o"][0] == 1


def test_without_a_gpu_a_signature_is_named_as_the_cause(tmp_path, gpu):
    if gpu:
        pytest.skip("there is a GPU")
    (tmp_path / "signed.py").write_text(
        "from numba import cuda\n@cuda.jit('void(f8[:])')\ndef k(o):\n    o[0] = 1"
    )
    with pytest.raises(WorkloadError, match="needs a GPU to read a signature"):
        load(Location.of(tmp_path / "signed.py"))


@pytest.mark.slow
def test_c_takes_enums_and_managed_variables(kernel_device, store):
    launch = KernelPass(
        "choose",
        source=SOURCE,
        grid=1,
        block=1,
        args=lambda s, p: (s.x, Side.RIGHT),
        to_symbols=lambda s, p: {"tally::counts": [4]},
        from_symbols=lambda s, p: {"tally::counts": s.counts},
    )
    run(
        Simulation([launch], state={"x": ("f", 1), "counts": (np.int32, 2)}, steps=3),
        store,
        device=kernel_device,
    )
    assert {name: one.tolist() for name, one in read_results(store).state.items()} == {
        "x": [5],
        "counts": [4, 12],
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "args", "said"),
    [
        (
            "rows",
            lambda s, p: ([s.x[0], s.x[1]],),
            r"a pointer to a pointer, but .* s\.table\[:\] = \[s\.a\.ptr",
        ),
        ("choose", lambda s, p: (s.x[:, 0], 1), "not in row order. C takes only whole rows"),
        (mixed, lambda s, p: (s.x[0], s.x[0], np.zeros(1, BODY)[0], 1, 2, 3), "an array of one record"),
    ],
)
def test_what_cannot_be_given_is_refused_with_the_way_round(kernel, args, said):
    launch = KernelPass(
        kernel, source=SOURCE if isinstance(kernel, str) else None, grid=1, block=1, args=args
    )
    bound = bind(Simulation([launch], state={"x": ("f", (2, 2))}, steps=1), {}, {})
    with pytest.raises(WorkloadError, match=said):
        bound.shape.compile_kernels(None, bound)
