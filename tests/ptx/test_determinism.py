"""What a campaign must know of a CUDA kernel: whether two runs may differ, and whether two kinds of device may."""

from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("cuda.core")

from campaigns import WORKLOADS, run
from numba import cuda
from slicewise.kernels import CFunction, SpanKernel, Sum, Sweep, add
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.launching.backends.selection import ROUNDED_OTHERWISE, compile_for_card
from slicewise.kernels.ptx.toolchain import nvrtc_name
from slicewise.kernels.python.compiler.cuda.target import CudaTarget
from slicewise.storage.store import Store

SOURCE = """struct Out {{ int spare; unsigned* found; }};
__device__ unsigned own;
__constant__ unsigned* given;
__device__ __noinline__ unsigned take(unsigned* counter) {{ return atomicAdd(counter, 1); }}
__global__ void k(int first, int* rows, unsigned* found, unsigned* other, Out out) {{
    int i = first + blockIdx.x;
    {body}
}}"""
BUFFERS = {"rows": (np.int32, 8), "found": (np.uint32, 1), "other": (np.uint32, 1)}


def search(kernel, **options):
    declared = SpanKernel(kernel, block=1, span=4, buffers=BUFFERS, counter="found", **options)
    return bind(Sweep(declared, items=range(8), records={"rows": np.int32}), {}, {})


def in_c(body, **options):
    def args(span, s, p):
        return span.start, s.rows, s.found, s.other, {"spare": 0, "found": s.found}

    return search("k", source=SOURCE.format(body=body), args=args, **options)


def compiled(bound):
    return bound.shape.compile_kernels(None, bound)[0]


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("rows[atomicAdd(found, 1)] = i;", {}),
        ("unsigned n = atomicInc(out.found, ~0u); if (n < 8) rows[n] = i;", {}),
        ("rows[take(found)] = i;", {}),
        ("rows[atomicAdd(given, 1)] = i;", {"to_symbols": lambda s, p: {"given": s.found}}),
        ("rows[atomicAdd(&own, 1)] = i;", {"from_symbols": lambda s, p: {"own": s.found}}),
    ],
)
def test_taking_a_row_is_deterministic(body, options):
    assert compiled(in_c(body, **options)).notes == ()


@pytest.mark.parametrize(
    "body",
    [
        "if (atomicCAS(other, 0, 1) == 0)\n rows[atomicAdd(found, 1)] = i;",
        "if (atomicAdd(other, 1) == 0) rows[atomicAdd(found, 1)] = i;",
        "if (atomicExch(found, 1) == 0) rows[0] = i;",
        "rows[atomicAdd(i % 2 ? found : other, 1)] = i;",
        "unsigned n = atomicAdd(found, 1); rows[n] = i + 100 * n;",
        "if (take(other) == 0) rows[take(found)] = i;",
    ],
)
def test_any_other_use_of_an_atomic_is_not(body):
    (note,) = compiled(in_c(body)).notes
    assert note.may_vary and f"line {4 if 'take' in body else 7}: it uses what an atomic" in note.text


def test_a_numba_kernel_takes_rows_too():
    @cuda.jit
    def kernel(first, rows, found):
        rows[cuda.atomic.add(found, 0, 1)] = first + cuda.blockIdx.x

    assert compiled(search(kernel, args=lambda span, s, p: (span.start, s.rows, s.found))).notes == ()


@pytest.mark.parametrize(("value", "has_floats"), [("i / 3", False), ("9 * sin(1.0 * i)", True)])
def test_floats_are_found_in_the_ptx(value, has_floats):
    assert compiled(in_c(f"rows[atomicAdd(found, 1)] = {value};")).has_floats == has_floats


@pytest.mark.slow
@pytest.mark.parametrize(("value", "uses_floats"), [("i / 3", False), ("9 * sinf(i)", True)])
def test_floats_are_found_within_a_c_function(value, uses_floats):
    function = CFunction("f", source=f"__device__ int f(int i) {{ return {value}; }}")

    def visit(i, p, out):
        add(out.sum, function(i))

    bound = bind(Sweep(visit, items=range(9), totals={"sum": Sum(int)}), {}, {})
    assert compile_for_card((7, 5), bound).uses_floats == uses_floats


@pytest.mark.slow
def test_the_compiler_is_part_of_the_kind_and_a_released_campaign_keeps_its_kind(monkeypatch):
    monkeypatch.setenv("PATH", "")
    bound, target = in_c("rows[atomicAdd(found, 1)] = i;"), CudaTarget((7, 5))
    assert compile_for_card((7, 5), bound).kind == f"{target.kind}, {nvrtc_name()}"
    assert compile_for_card((7, 5), replace(bound, first_format=2)).kind == target.kind


@pytest.mark.slow
def test_a_kernel_with_floats_is_told_of_a_new_kind(kernel_device, store):
    run(f"{WORKLOADS / 'spans.py'}:workload", store, {"count": 16}, device=kernel_device)
    Store(store).update(lambda head: replace(head, kinds={"cuda sm_61, NVRTC 12.0": head.done}))
    status = run(None, store, {"count": 32}, device=kernel_device, extend=True)
    assert status.history_counts["new kind"] == 1


@pytest.mark.parametrize(("first_format", "is_said"), [(2, True), (3, False)])
def test_a_released_campaign_with_fast_mathematics_is_told_that_its_rounding_may_change(
    first_format, is_said
):
    bound = replace(in_c("rows[0] = __fdividef(first, i) - 1;"), first_format=first_format)
    assert (ROUNDED_OTHERWISE in compile_for_card((7, 5), bound).notes) == is_said
