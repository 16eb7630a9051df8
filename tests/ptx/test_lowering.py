"""Function pointers, the heap, recursion, `alloca` and `grid.sync()` give the native result across pauses."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

pytest.importorskip("cuda.core")

from pausing import KERNELS, Case
from slicewise.kernels.launching.pausable.driver import LaunchFailed
from slicewise.kernels.launching.pausable.saved import SavedThreads
from slicewise.kernels.ptx.assembler import assemble
from slicewise.kernels.ptx.lowering.steps import Resources
from slicewise.kernels.ptx.toolchain import compile_to_ptx

# The `n` of each kernel in the interpreter, and on a GPU.
SIZES = {
    "virtual_calls": (3, 60),
    "tables": (4, 200),
    "lists": (5, 12),
    "queens": (5, 9),
    "mutual": (3, 6),
    "recursive_barriers": (2, 30),
    "allocas": (4, 40),
    "grid_barriers": (3, 40),
}
SOURCE = KERNELS.with_name("lowered.cu").read_text()


@cache
def ptx_of(source, architecture):
    return compile_to_ptx(source, "mine.cu", architecture)


def case_of(name, device="cpu", source=SOURCE, architecture=75, **changes):
    n, shape = SIZES.get(name, (1, 1))[device != "cpu"], {}
    if device != "cpu":
        from slicewise.kernels.launching.backends.cuda import driver

        major, minor = driver.capability(handle := driver.devices()[device])
        architecture = 10 * major + minor
        shape = {"gpu": handle, "grid": (20, 1, 1), "block": (64, 1, 1), "resources": Resources()}
    shape |= {"first": "make_shapes" if name == "virtual_calls" else "", "n": n}
    return Case(ptx_of(source, architecture), name, architecture=architecture, **shape | changes)


def in_parts(case, spacing=1, budget=0.0, **options):
    """A new machine takes over after two launches."""
    variables = case.paused(replace(case, name=case.first).rewritten(1)).variables if case.first else b""
    begun = case.paused(pausable := case.rewritten(spacing), launches=2, variables=variables, **options)
    assert not begun.is_finished and all(note.may_vary for note in pausable.notes)
    return case.paused(pausable, budget, before=begun, **options)


@pytest.mark.parametrize("name", SIZES)
def test_it_gives_the_native_result_when_it_pauses_at_every_chance(device, name):
    case = case_of(name, device)
    expected = case.native()
    assert expected.any()
    np.testing.assert_array_equal(in_parts(case).out, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("name", SIZES)
def test_it_gives_the_native_result_when_threads_pause_apart(gpu, name):
    case = case_of(name, gpu)
    np.testing.assert_array_equal(in_parts(case, spacing=64, budget=20e-6).out, case.native())


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [61, 86, 120])
@pytest.mark.parametrize("name", SIZES)
def test_it_assembles_for_other_cards(name, architecture):
    pausable = case_of(name, architecture=architecture).rewritten(1024)
    assert assemble(pausable.ptx, architecture)[:4] == b"\x7fELF"
    assert all(note.may_vary for note in pausable.notes)


def test_backtracking_finds_the_published_count_of_queens():
    assert (
        in_parts(case_of("queens", n=6, grid=(1, 1, 1), block=(6, 1, 1)), 300, 1e-7).out.sum() == 4
    )  # OEIS A000170.


@pytest.mark.parametrize("resident", [1, 3])
def test_a_grid_syncs_however_few_of_its_blocks_fit(resident):
    """With time to spare, only a block that makes way can have paused."""
    case = case_of("grid_barriers")
    run = case.paused(pausable := case.rewritten(1024), budget=1.0, resident=resident)
    assert (
        np.array_equal(run.out, case.native()) and bool(run.pauses) == (resident < 3) and not pausable.notes
    )


@pytest.mark.gpu
def test_a_grid_syncs_that_is_larger_than_the_gpu(gpu):
    case = case_of("grid_barriers", gpu, n=5, grid=(1500, 1, 1), block=(256, 1, 1))
    me = np.arange(1500 * 256, dtype=np.uint64)
    x = me + 1
    for i in range(case.n):
        k = (x + me // 256) % 6
        while k.any():
            x, k = np.where(k, 5 * x + k, x), k * 3 // 4
        x = x + 3 * np.roll(x, -320 - i)
    np.testing.assert_array_equal(case.paused(case.rewritten(1024), 5e-3).out[: len(x)], x)


def test_a_grid_from_numba_syncs(device):
    from numba import cuda, types
    from slicewise.kernels.ptx.parser import parse
    from slicewise.kernels.python.compiler.cuda.numba_cuda_internals import assumed_device

    def rotate(out, n):
        me, x = cuda.grid(1), cuda.grid(1)
        for _ in range(n):
            out[me] = x
            cuda.cg.this_grid().sync()
            x = 2 * x + out[(me + 5) % cuda.gridsize(1)]
            cuda.cg.this_grid().sync()
        out[me] = x

    case = case_of("grid_barriers", device, n=3)
    with assumed_device(capability := divmod(case.architecture, 10)):
        ptx, _ = cuda.compile_ptx(rotate, types.void(types.CPointer(types.int64), types.int32), cc=capability)
    (name,) = (one.name for one in parse(ptx).functions.values() if one.is_kernel)
    x = np.arange(case.grid[0] * case.block[0])
    for _ in range(case.n):
        x = 2 * x + np.roll(x, -5)
    np.testing.assert_array_equal(in_parts(replace(case, ptx=ptx, name=name)).out[: len(x)], x)


def mine(line, before="", device="cpu", **changes):
    source = f'{before}\nextern "C" __global__ void mine(unsigned long long* out, int n) {{\n{line}\n}}'
    return case_of("mine", device, source, grid=(1, 1, 1), block=(1, 1, 1), **changes)


DEEP = "__device__ int deep(int n) { return n ? deep(n - 1) % 7 + n : 0; }"


@pytest.mark.parametrize(
    ("line", "before", "said"),
    [
        ("out[0] = deep(n);", DEEP, "line 1, needs more than its stack of 2,048 bytes.*stack="),
        (
            'asm volatile("alloca.u64 %0, %1;" : "=l"(out[0]) : "l"(-1ll));',
            "",
            "line 3, needs more than its stack",
        ),
        (
            "for (int i = 0; i < n; i++) out[i] = (size_t)malloc(9000);",
            "",
            "line 3, finds the device's heap full",
        ),
        (
            "out[0] = ((int (*)(int))out[1])(n);",
            "",
            "line 3, calls through a pointer that leads to no function",
        ),
    ],
)
def test_past_a_limit_the_launch_fails_with_the_cause_and_the_line(device, line, before, said):
    case = mine(line, before, device, n=5000)
    with pytest.raises(LaunchFailed, match=rf"thread 0 of block 0, at mine\.cu, {said}"):
        case.paused(case.rewritten(1024), 1.0)


def test_a_larger_stack_goes_deeper():
    case, expected = mine("out[0] = deep(n);", DEEP, n=300, resources=Resources(stack=2**14)), 0
    for n in range(1, 301):
        expected = expected % 7 + n
    assert case.paused(case.rewritten(1024), 1e-7).out[0] == expected


def test_what_is_freed_serves_blocks_of_any_size():
    """In all it takes many times what the heap has, and some small blocks stay."""
    line = """for (int i = 0; i < n; i++) {
        for (int k = 0; k < 9; k++) out[k] = (size_t)malloc(40 * k + i);
        for (int k = 1; k < 9; k++) free((void*)out[k]);
        out[9] = (size_t)malloc(16000 - i), out[10] += !!out[9], free((void*)out[9]);
    }"""
    case = mine(line, n=30)
    assert case.paused(case.rewritten(8192), 1.0).out[10] == 30


def test_only_a_lone_thread_allocates_deterministically():
    case = mine("out[threadIdx.x] = (size_t)malloc(n);")
    assert not case.rewritten(1024).notes
    (note,) = replace(case, block=(2, 1, 1)).rewritten(1024).notes
    assert note.may_vary and "line 3: it allocates" in note.text


def test_a_checkpoint_leaves_out_the_stack_that_is_not_used():
    case = case_of("queens", resources=Resources(stack=2**16))
    begun = case.paused(pausable := case.rewritten(1), launches=5)
    about, arrays = SavedThreads(pausable, b"", case.grid, begun.blocks).stored()
    assert arrays["contents"].nbytes < begun.blocks.contents.nbytes / 50
    np.testing.assert_array_equal(SavedThreads.of(about, arrays).blocks.contents, begun.blocks.contents)
