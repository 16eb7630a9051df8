"""Lanes that meet or wait in unusual ways, and pointers that come by unusual ways, across pauses."""

from contextlib import nullcontext
from dataclasses import replace

import pytest

pytest.importorskip("cuda.core")

from pausing import Case
from slicewise.kernels import KernelPass, Simulation, WorkloadError
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.ptx.toolchain import compile_to_ptx

KERNEL = 'extern "C" __global__ void {}(unsigned long long* out, int n) {{ unsigned t = threadIdx.x; {} }}\n'
STIR = "for (int i = 0; i < n; i++) x = (x ^ x >> 15) * 0x2c1b3c6d + 1;"


def stirred(x, turns=9):
    for _ in range(turns):
        x = ((x ^ x >> 15) * 0x2C1B3C6D + 1) % 2**32
    return x


def results(device, body, before="", threads=4, first="", architecture=75):
    """Of each thread, with a pause at every chance. The kernel `first` runs earlier."""
    gpu = None
    if device != "cpu":
        from slicewise.kernels.launching.backends.cuda import driver

        major, minor = driver.capability(gpu := driver.devices()[device])
        architecture = 10 * major + minor
    source = f"{before}\n{KERNEL.format('first', first)}{KERNEL.format('mine', body)}"
    ptx = compile_to_ptx(source, "mine.cu", architecture)
    case = Case(ptx, "mine", 9, (1, 1, 1), (threads, 1, 1), gpu=gpu, architecture=architecture)
    variables = case.paused(replace(case, name="first").rewritten(1)).variables if first else b""
    run = case.paused(case.rewritten(1), launches=1000, variables=variables)
    assert run.is_finished
    return run.out[:threads].tolist()


def test_lanes_may_meet_by_different_calls_of_syncwarp(device):
    body = f"""__shared__ unsigned answer;
        if (t == 0) {{ unsigned x = 1; {STIR} answer = x; __syncwarp(15); }}
        else {{ __syncwarp(15); out[t] = answer; }}"""
    assert results(device, body) == [0, *[stirred(1)] * 3]


def test_lanes_may_pause_between_two_shuffles_that_others_make_in_a_row(device):
    body = f"""unsigned x = t;
        if (t % 2) {{ x += __shfl_xor_sync(15, x, 1); {STIR} out[t] = __shfl_xor_sync(15, x, 1); }}
        else {{ x -= __shfl_xor_sync(15, x, 1); out[t] = 1 + __shfl_xor_sync(15, 3 * x, 1); }}"""
    assert results(device, body) == [stirred(1) + 1, 2**32 - 3, stirred(5) + 1, 2**32 - 3]


@pytest.mark.parametrize("poll", ["turn", "atomicAdd((unsigned*)&turn, 0)"])
def test_lanes_may_take_turns_by_a_flag(device, poll):
    body = f"""__shared__ volatile unsigned turn, sum;
        if (!t) turn = sum = 0;
        __syncthreads();
        for (int spins = 0; {poll} != 3 - t && spins < 1 << 20; spins++) {{}}
        __threadfence_block();
        unsigned x = sum + t; {STIR} out[t] = sum = x;
        __threadfence_block();
        turn = 4 - t;"""
    expected = [0]
    for lane in (3, 2, 1, 0):
        expected.insert(0, stirred(expected[0] + lane))
    assert results(device, body) == expected[:4]


def test_a_table_may_be_indexed_from_its_middle(device):
    tables = "__constant__ int fixed[257] = {11, 12}; __device__ int other[257] = {21, 22};"
    body = "long long x = (long long)t / 2 - 119 - n; out[t] = (t % 2 ? fixed : other)[x + 128];"
    assert results(device, body, tables) == [21, 11, 22, 12]


@pytest.mark.parametrize("load", ["chosen[t]", "__ldg(chosen + t)", "element(chosen, t)"])
def test_a_kernel_may_leave_a_pointer_to_constant_data_for_another(device, load):
    before = """__constant__ int fixed[4] = {11, 12, 13, 14}; __device__ const int* chosen;
        __device__ __noinline__ int element(const int* table, int n) { return __ldg(table + n); }"""
    assert results(device, f"out[t] = {load};", before, first="chosen = fixed;") == [11, 12, 13, 14]


@pytest.mark.parametrize(("target", "is_refused"), [("out[0]", True), ("own", False)])
def test_such_a_pointer_is_not_left_for_the_kernels_of_another_source(tmp_path, target, is_refused):
    leaving = KERNEL.format("mine", f"{target} = (unsigned long long)fixed;")
    (tmp_path / "a.cu").write_text(
        f"__constant__ int fixed[4]; __device__ unsigned long long own;\n{leaving}"
    )
    (tmp_path / "b.cu").write_text(KERNEL.format("mine", "out[1] = *(int*)out[0];"))
    passes = [
        KernelPass(f"{tmp_path / name}:mine", grid=1, block=1, args=lambda s, p: (s.out, 1))
        for name in ("a.cu", "b.cu")
    ]
    bound = bind(Simulation(passes, state={"out": ("u8", 2)}, steps=1), {}, {})
    with (
        pytest.raises(WorkloadError, match=r"a\.cu, line 2 stores a pointer") if is_refused else nullcontext()
    ):
        assert len(bound.shape.compile_kernels(None, bound)) == 2


GROUPS = """#include <cooperative_groups.h>
namespace cg = cooperative_groups;"""


@pytest.mark.slow
def test_a_tile_may_be_larger_than_a_warp(device):
    body = f"""auto tile = cg::tiled_partition<64>(cg::this_thread_block());
        unsigned x = t; if (t == 37 || t == 101) {{ {STIR} }}
        out[t] = tile.shfl(x, 37);"""
    found = results(device, body, GROUPS, threads=128, architecture=86)
    assert found == [stirred(37)] * 64 + [stirred(101)] * 64


@pytest.mark.slow
def test_one_lane_may_be_elected(device):
    body = f"""unsigned x = t; if (t == 5) {{ {STIR} out[1] = x; }}
        cg::invoke_one(cg::tiled_partition<32>(cg::this_thread_block()), [&] {{ atomicAdd(out, 1); }});"""
    assert results(device, body, GROUPS, threads=32, architecture=90)[:2] == [1, stirred(5)]


@pytest.mark.gpu
def test_video_instructions_are_plain_arithmetic(gpu):
    body = f"unsigned x = t; {STIR} out[t] = __vsadu4(x, 0x01020304);"
    distances = [zip(stirred(t).to_bytes(4, "big"), (1, 2, 3, 4), strict=True) for t in range(4)]
    assert results(gpu, body) == [sum(abs(a - b) for a, b in pairs) for pairs in distances]
