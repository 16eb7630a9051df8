"""A kernel that is made pausable gives the bits of the native one, however often it pauses."""

import pickle
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("cuda.core")

import ptx_interpreter
from cuda.pathfinder import find_nvidia_header_directory
from pausing import Case, shipped_ptx
from slicewise.kernels import WorkloadError
from slicewise.kernels.launching.pausable.driver import LaunchFailed
from slicewise.kernels.ptx.assembler import assemble
from slicewise.kernels.ptx.parser import parse
from slicewise.kernels.ptx.rewriter import rewrite
from slicewise.kernels.ptx.rewriter.pausing.context import Context
from slicewise.kernels.ptx.toolchain import compile_to_ptx
from slicewise.storage.text.calls import Calls
from slicewise.storage.text.formatting import formatted

INTERPRETED = """
    lorenz fusion nested collatz tiles ring backtracking full_shared dynamic_shared early_return block_votes shuffles
    groups lock calls carries pointers jumps many_registers three_axes monotonic_clock
"""
ON_A_GPU = f"{INTERPRETED} volatile_warp halves library async_copies random_walk"
SHAPES = {
    "dynamic_shared": {"shared": 4096},
    "full_shared": {"grid": (1, 1, 1), "n": 5},
    "early_return": {"n": 40, "block": (8, 1, 1)},
    "block_votes": {"n": 40},
    "three_axes": {"grid": (2, 3, 2), "block": (2, 1, 2)},
    "shuffles": {"grid": (1, 1, 1), "block": (32, 1, 1)},
    "groups": {"grid": (1, 1, 1), "block": (16, 1, 1)},
}
GPU_SHAPES = {
    "three_axes": {"grid": (50, 7, 9), "block": (4, 5, 3)},
    "many_registers": {"grid": (400, 1, 1), "block": (1024, 1, 1)},
    "early_return": {"block": (100, 1, 1)},
    "nested": {"n": 30},
    "collatz": {"n": 8},  # Each number takes hundreds of turns, and each turn a launch.
    "lock": {"grid": (5, 1, 1), "n": 30},
    "pointers": {"grid": (32, 1, 1)},
}


def interpreted(name, **changes):
    return Case(**{"ptx": shipped_ptx(75), "name": name, "n": 14, **SHAPES.get(name, {}), **changes})


def on_gpu(gpu, name, **changes):
    from slicewise.kernels.launching.backends.cuda import driver

    major, minor = driver.capability(device := driver.devices()[gpu])
    options = ()
    if name == "random_walk":
        options = (
            "-DWITH_CURAND",
            f"-I{find_nvidia_header_directory('curand') or pytest.skip('cuRAND has no headers here')}",
        )
    shape = {
        "n": 300,
        "grid": (3000, 1, 1),
        "block": (128, 1, 1),
        "shared": SHAPES.get(name, {}).get("shared", 0),
    }
    shape |= GPU_SHAPES.get(name, {}) | changes
    return Case(
        shipped_ptx(10 * major + minor, *options),
        name,
        gpu=device,
        architecture=10 * major + minor,
        **shape,
    )


def assert_same(case, spacing, budget=0.0, **options):
    expected, run = case.native(), case.paused(case.rewritten(spacing), budget, **options)
    assert run.pauses and expected.any()
    np.testing.assert_array_equal(run.out, expected)


@pytest.mark.parametrize("name", INTERPRETED.split())
def test_it_gives_the_same_when_it_pauses_at_every_chance(name):
    assert_same(interpreted(name), spacing=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "n"),
    [
        ("lorenz", 70),
        ("nested", 9),
        ("collatz", 9),
        ("ring", 70),
        ("tiles", 70),
        ("backtracking", 70),
        ("carries", 170),
        ("early_return", 500),
    ],
)
def test_it_gives_the_same_with_split_and_unrolled_loops_and_threads_that_pause_apart(name, n):
    assert_same(interpreted(name, n=n, grid=(2, 1, 1)), spacing=256, budget=3e-9)


# Between them, these have every construct that the rewriter adds.
SAMPLE = ("lorenz", "shuffles", "pointers", "volatile_warp", "tiles")


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [61, 75, 86, 90, 120])
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.main_use] if name in SAMPLE else [])
        for name in (*INTERPRETED.split(), "volatile_warp", "halves", "library", "no_loop")
    ],
)
def test_the_rewritten_kernel_assembles_and_rounds_natively(name, architecture):
    case = interpreted(name, ptx=shipped_ptx(architecture), architecture=architecture, block=(1024, 1, 1))
    pausable = case.rewritten(1024)
    assert assemble(pausable.ptx, architecture)[:4] == b"\x7fELF"
    assert all(note.may_vary for note in pausable.notes)


@pytest.mark.parametrize(("target", "card"), [(35, 86), (75, 61)])
def test_ptx_for_another_card_is_rewritten_for_this_one(target, card):
    ptx = shipped_ptx(61).replace(".target sm_61", f".target sm_{target}")
    pausable = interpreted("collatz", ptx=ptx, architecture=card).rewritten(1024)
    assert pausable.places and assemble(pausable.ptx, card)[:4] == b"\x7fELF"


def test_a_kernel_with_no_loop_only_has_its_blocks_numbered():
    case = interpreted("no_loop", grid=(11, 1, 1))
    run = case.paused(pausable := case.rewritten(1024))
    assert pausable.places == () and run.launches > 1 and np.array_equal(run.out, case.native())


def test_a_smaller_device_finishes_what_a_larger_one_saved():
    case = interpreted("tiles", grid=(5, 1, 1))
    half = case.paused(pausable := case.rewritten(1), launches=2, resident=4)
    assert half.pauses == 8 and np.array_equal(
        case.paused(pausable, before=half, resident=1).out, case.native()
    )


@pytest.mark.parametrize("name", ["pointers", "calls"])
def test_pointers_outlive_a_move_of_the_windows_of_local_and_shared_memory(name, monkeypatch):
    case = interpreted(name, grid=(1, 1, 1))
    half = case.paused(pausable := case.rewritten(1), launches=2)
    monkeypatch.setattr(
        ptx_interpreter, "WINDOWS", ptx_interpreter.WINDOWS | {"shared": 8 << 32, "local": 9 << 32}
    )
    assert not half.is_finished and np.array_equal(case.paused(pausable, before=half).out, case.native())


def test_threads_are_never_resumed_where_shared_memory_has_moved():
    case = interpreted("pointers")
    half = case.paused(pausable := case.rewritten(1), launches=1)
    with pytest.raises(LaunchFailed, match="lies elsewhere"):
        case.paused(pausable, before=half, shared_at=1024)


PRINTING = r"""
extern "C" __global__ void printing(unsigned long long* out, int n) {
    char word[4] = {'a', 0, 'c', 0};
    for (int i = 0; i < n; i++) {
        word[1] = '0' + i % 10;
        printf("%d%% %s %5.2f %lld %c|%.*s\n", i, word, i / 2.0, -1ll << 40, 'x', 2, "abcdef");
        if (threadIdx.x == i % 2) printf("turn %u\n", threadIdx.x);
        __syncthreads();
    }
    out[0] = 1;
}"""


def case_of(source, name, device, **shape):
    case = interpreted(name) if device == "cpu" else on_gpu(device, name)
    return replace(case, ptx=compile_to_ptx(source, "mine.cu", case.architecture), **shape)


@pytest.mark.parametrize("budget", [0, 1])
def test_each_printf_is_kept_once_in_an_order_that_no_pause_changes(device, budget):
    case = case_of(
        PRINTING, "printing", device, n=3, grid=(3, 1, 1), block=(2 if device == "cpu" else 40, 1, 1)
    )
    run = case.paused(case.rewritten(1), budget, room=(5, 40))
    expected = "".join(
        f"{i}% a{i}c {i / 2:5.2f} {-(2**40)} x|ab\n" + (f"turn {thread}\n" if thread == i % 2 else "")
        for _, i, thread in np.ndindex(3, 3, case.block[0])
    )
    assert run.pauses and formatted(Calls.joined([*map(Calls.of, run.text)]).sorted()).decode() == expected


def test_a_kernel_from_numba_gives_the_same(device):
    from numba import cuda, types

    def walk(out, n):
        cells, me = cuda.shared.array(128, types.int64), cuda.threadIdx.x
        cells[me] = cuda.grid(1)
        for i in range(n + me % 3):
            cells[me] = cells[me] * 3 ^ i
        cuda.syncthreads()
        out[cuda.grid(1)] = cells[cuda.blockDim.x - 1 - me]

    case = interpreted("walk") if device == "cpu" else on_gpu(device, "walk")
    ptx, _ = cuda.compile_ptx(
        walk, types.void(types.CPointer(types.int64), types.int32), cc=divmod(case.architecture, 10)
    )
    (name,) = (one.name for one in parse(ptx).functions.values() if one.is_kernel)
    assert_same(replace(case, ptx=ptx, name=name), spacing=1)


def test_a_failed_assertion_names_its_thread_and_line(device):
    source = """extern "C" __global__ void failing(unsigned long long* out, int n) {
        for (int i = 0; i < n; i++) out[threadIdx.x] = out[threadIdx.x] * 3 + i;
        assert(blockIdx.x != 2 || threadIdx.x != 1);
    }"""
    case = case_of(source, "failing", device)
    with pytest.raises(LaunchFailed, match=r"thread 1 of block 2, at .*mine\.cu, line 3"):
        case.paused(case.rewritten(1))


def rewritten(line, before="", architecture=90):
    source = f'{before}\nextern "C" __global__ void mine(unsigned long long* out, int n) {{\n{line}\n}}'
    return Case(
        compile_to_ptx(source, "mine.cu", architecture), "mine", 1, architecture=architecture
    ).rewritten(1024)


@pytest.mark.parametrize(
    ("line", "before", "said"),
    [
        ('asm volatile("bar.sync 1, 64;");', "", "line 3: this barrier is for only some"),
        ('asm volatile("bar.arrive 1, 64;");', "", "line 3: this barrier is for only some"),
        (
            "cooperative_groups::this_cluster().sync();",
            "#include <cooperative_groups.h>",
            "line 3: the blocks of a cluster",
        ),
        ("out[0] = tex1Dfetch<int>(out[1], n);", "", "line 3: the instruction tex"),
    ],
)
def test_what_cannot_be_paused_safely_is_refused_with_its_line(line, before, said):
    with pytest.raises(WorkloadError, match=rf"mine\.cu, {said}"):
        rewritten(line, before)


def test_all_refusals_come_at_once():
    lines = """out[0] = tex1Dfetch<int>(out[1], n);
        asm volatile("bar.sync 1, 64;");"""
    with pytest.raises(WorkloadError) as raised:
        rewritten(lines)
    assert re.findall(r"line (\d): .*?(tex|barrier)", str(raised.value)) == [("3", "tex"), ("4", "barrier")]


def test_only_the_kernel_that_is_launched_can_be_refused():
    other = "__global__ void __cluster_dims__(2) other(int (*f)(int)) { f(1); }"
    assert rewritten("out[0] = __vsadu4(out[1], n) + __vavgu2(out[2], n);", other).places == ()


def test_a_loop_in_a_library_is_at_the_line_that_calls_it():
    assert {place.line for place in rewritten("out[0] = 9 * fmod(6.28 * n, (double)out[1]);").places} == {3}


def doubling(depth, innermost):
    lines = [f"__device__ __noinline__ int f0(int a) {{ {innermost} return a * 3 + 1; }}"]
    lines += [
        f"__device__ __noinline__ int f{n}(int a) {{ return f{n - 1}(a) + f{n - 1}(a + {n}); }}"
        for n in range(1, depth + 1)
    ]
    return rewritten(f"out[0] = f{depth}(n);", "\n".join(lines))


def test_calls_that_double_with_their_depth_stay_calls_or_are_refused():
    assert doubling(17, "").ptx.count(";") < 1000
    with pytest.raises(WorkloadError, match="with no loop in which to pause"):
        doubling(40, "")
    with pytest.raises(WorkloadError, match="over 256 chains of calls"):
        doubling(40, "while (a % 7) a = a * a + 1;")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("atomicAdd((float*)out, 1.5f);", "adds floats atomically"),
        ("out[atomicAdd(out, 1)] = n;", "uses what an atomic operation found"),
        ("out[0] = clock64();", "reads a clock"),
        ('asm("mov.u32 %0, %%smid;" : "=r"(n)); out[n] = 1;', "reads %smid"),
        ("atomicAdd(out, n);", ""),
    ],
)
def test_what_is_not_deterministic_is_noted_with_its_line(line, said):
    assert [f"mine.cu, line 3: it {said}" in note.text for note in rewritten(line).notes] == [True] * bool(
        said
    )


def test_no_rounding_is_left_to_the_assembler():
    case = interpreted("fusion")
    pausable = case.rewritten(1024)
    assert "mul.f32" in case.ptx and not pausable.notes
    unfused = case.launched(case.ptx).view(np.float32)[:24]
    np.testing.assert_allclose(case.paused(pausable).out.view(np.float32)[:24], unfused, rtol=1e-4)
    assert not any(f"{operation}.f32" in pausable.ptx for operation in ("mul", "add", "sub"))


@pytest.mark.gpu
@pytest.mark.parametrize(("spacing", "budget"), [(1, 0.0), (512, 0.0), (64, 20e-6)])
@pytest.mark.parametrize("name", ON_A_GPU.split())
def test_it_gives_the_native_bits_on_a_gpu(gpu, name, spacing, budget):
    case = on_gpu(gpu, name)
    assert_same(case if spacing == 1 or name == "lock" else replace(case, n=10 * case.n), spacing, budget)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["collatz", "tiles", "ring", "early_return", "block_votes"])
def test_the_form_for_cards_before_volta_gives_the_native_bits(gpu, name, monkeypatch):
    monkeypatch.setattr(rewrite, "Context", lambda graph, own, _, *rest: Context(graph, own, 61, *rest))
    assert_same(on_gpu(gpu, name), spacing=1)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["no_loop", "three_axes"])
def test_a_grid_may_have_millions_of_blocks(gpu, name):
    case = on_gpu(gpu, name, n=20, grid=(3_000_000, 1, 1), block=(32, 1, 1))
    run = case.paused(case.rewritten(1), 1e-3)
    assert run.launches > 1 and np.array_equal(run.out, case.native())


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["pointers", "collatz", "calls"])
def test_another_process_finishes_it(gpu, name, tmp_path):
    case = on_gpu(gpu, name)
    (file := tmp_path / "saved").write_bytes(pickle.dumps((replace(case, gpu=None), case.rewritten(1), None)))
    script = f"""
import pickle, pathlib, sys
sys.path.insert(0, {str(Path(__file__).parents[1] / "support")!r})
from slicewise.kernels.launching.backends.cuda import driver
file = pathlib.Path(sys.argv[1])
case, pausable, before = pickle.loads(file.read_bytes())
case.gpu = driver.devices()[sys.argv[2]]
run, case.gpu = case.paused(pausable, before=before, launches=float(sys.argv[3])), None
file.write_bytes(pickle.dumps((case, pausable, run)))
"""
    # Neither is this process, in which native kernels that print may have moved the stack.
    for launches, is_finished in (("5", False), ("inf", True)):
        subprocess.run([sys.executable, "-c", script, file, gpu, launches], check=True)
        assert (run := pickle.loads(file.read_bytes())[2]).is_finished == is_finished
    assert run.memory == case.native().tobytes()


@pytest.mark.parametrize(
    ("loop", "is_short"),
    [
        ("for (unsigned e = n; e; e >>= 1)", True),
        ("for (int e = n; e > 0; e >>= 2)", True),
        ("for (int e = n; e; e >>= 1)", False),  # A negative number never reaches 0.
        ("for (unsigned e = n; e; e = e & 1 ? 3 * e + 1 : e >> 1)", False),
    ],
)
def test_a_loop_over_the_bits_of_a_word_needs_no_look(loop, is_short):
    source = f'extern "C" __global__ void k(int* x, int n) {{ int y = *x; {loop} y = y * y + e; *x = y; }}'
    module = parse(compile_to_ptx(source, "k.cu", 75))
    pausable = rewrite.make_pausable(
        module, "k", architecture=75, grid=(1, 1, 1), block=(1, 1, 1), variables_at=2**40
    )
    assert bool(pausable.places) != is_short
