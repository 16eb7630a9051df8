"""`args` and its like run ahead of the device, so they cannot know what the arrays of `s` hold."""

import copy
import math
from dataclasses import dataclass

import numpy as np
import pytest
from slicewise.kernels import KernelPass, Simulation, SpanKernel, Sum, Sweep, WorkloadError
from slicewise.kernels.declaration.workload import bind

ARRAYS = {"flag": (np.int32, 1), "rows": (np.int32, (2, 3))}
USES = """
    1 if s.flag else 0; not s.flag[0]; s.flag[0] or 1; s.flag[0] == 1; 1 != s.flag[0]; s.flag[0] > 0; 0.5 <= s.flag
    np.int32(1) == s.flag[0]; s.flag[0] == s.rows[0][0]; s.flag[0] in (1, 2); s.flag[0] in range(3); 1 in s.flag
    {1: 2}.get(s.flag[0], 3); s.flag[0] in {1}; int(s.flag[0]); float(s.flag[0]); complex(s.flag[0]); round(s.flag[0])
    (4, 5)[s.flag[0]]; s.rows[s.flag[0]]; s.rows[s.flag[0]:]; math.floor(s.flag[0]); max(s.flag[0], 1); -s.flag[0]
    s.flag[0] + 1; 2 * s.flag[0]; s.flag[0] & 1; len(str(s.flag[0])); f"{s.flag[0]}".encode(); b"%d" % s.flag[0]
    bytes(s.flag); any(s.flag); sum(s.flag); [*s.flag]; list(reversed(s.flag)); all(s.rows); sorted(s.rows)
    np.any(s.flag); np.count_nonzero(s.flag); np.where(s.flag, 1, 0); np.float32(s.flag[0]); np.bool_(s.flag[0])
    np.array_equal(s.flag, [1]); np.array_equal([s.flag[0]], [1]); np.isin(1, s.flag); np.ones(1) * s.flag
    np.arange(3)[s.flag[0]]; np.array([s.flag[0]], object).size; s.flag.any(); s.flag[0].item(); s.flag.max()
    getattr(s.flag[0], "real", 0); copy.deepcopy(s.flag)[0] == 1; s.flag.__setitem__(0, 1); setattr(s, "flag", s.rows)
"""


def simulation(**functions):
    launch = KernelPass("k", source="", grid=1, block=1, **functions)
    return bind(Simulation([launch], state=ARRAYS, steps=9), {}, {})


@pytest.mark.parametrize("use", [one.strip() for one in USES.strip().replace("\n", ";").split(";")])
def test_a_use_that_needs_a_value_is_refused(use):
    args = eval(f"lambda s, p: [{use}]", {"np": np, "math": math, "copy": copy})
    with pytest.raises(WorkloadError, match=r"`args` cannot .* s\.(flag|rows): it runs ahead of the device"):
        simulation(args=args)


def test_each_function_refuses_at_any_launch_and_names_the_line():
    with pytest.raises(WorkloadError, match=r"(?s)`to_symbols` cannot test s.flag.*line \d+: .*1 if s.flag"):
        simulation(to_symbols=lambda s, p: {"n": 1 if s.flag else 0})
    with pytest.raises(WorkloadError, match=r"`from_symbols` cannot make a number of s\.flag"):
        simulation(from_symbols=lambda s, p: {"n": s.rows[s.flag[0]]})
    later = simulation(args=lambda step, s, p: [step > 4 and s.flag[0] == 1]).kernels[0]
    with pytest.raises(WorkloadError, match=r"`args` cannot compare s\.flag"):
        later.values(5)
    kernel = SpanKernel(
        "k", source="", block=1, span=1, buffers=ARRAYS, args=lambda span, s, p: [span.start, s.flag[0] == 1]
    )
    with pytest.raises(WorkloadError, match=r"`args` cannot compare s\.flag"):
        bind(Sweep(kernel, items=range(9), totals={"flag": Sum(int)}), {}, {})


def test_places_shapes_and_types_need_no_value():
    @dataclass
    class View:
        data: object

    def args(s, p):
        return (
            *s.rows,
            View(s.rows[1][2:]),
            len(s.rows),
            s.rows.size,
            np.shape(s.rows)[1],
            s.rows.dtype.itemsize,
        )

    assert repr(simulation(args=args).kernels[0].values().args) == (
        "[s.rows+0 int32 (3,), s.rows+12 int32 (3,), {'data': s.rows+20 int32 (1,)}, 2, 6, 3, 4]"
    )
