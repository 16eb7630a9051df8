"""Which form of a kernel runs, where it can pause, and that the bits are the same in each."""

import itertools
import math
import random
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("cuda.core")

from pausing import STATE, VARIABLES, Case, gpu_machine, shipped_ptx
from ptx_interpreter import Interpreter
from slicewise.kernels.launching.backends.cuda.driver import devices
from slicewise.kernels.launching.pausable import pacing
from slicewise.kernels.launching.pausable.driver import Driver, LaunchFailed
from slicewise.kernels.launching.pausable.loaded import Launch, LoadedKernel
from slicewise.kernels.ptx.parser import parse
from slicewise.kernels.ptx.rewriter import rewrite
from slicewise.kernels.ptx.rewriter.direct import BOX
from slicewise.kernels.ptx.toolchain import compile_to_ptx

KERNEL = """extern "C" __global__ void k(unsigned long long* out, int n) {{
    __shared__ unsigned cells[4];
    unsigned t = threadIdx.x, block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    unsigned me = block * blockDim.x + t, h = me + out[me];
    {}
    out[me] = h + 1;
}}"""
MIX = "h = h * h + me;"
SWAP = "cells[t] = h; __syncthreads(); h += cells[t ^ 1] * 3; __syncthreads();"


def case_of(body, device="cpu", n=9, **shape):
    gpu = None if device == "cpu" else devices()[device]
    return Case(compile_to_ptx(KERNEL.format(body), "k.cu", 75), "k", n, gpu=gpu, **shape)


@pytest.mark.parametrize("name", ["fusion", "tiles", "pointers", "calls", "three_axes", "dynamic_shared"])
def test_any_mix_of_the_forms_gives_the_native_bits(name):
    grid, turns = (
        (2, 3, 2) if name == "three_axes" else (5, 1, 1),
        itertools.cycle([True, False, False, True]),
    )
    case = Case(shipped_ptx(75), name, 5, grid, shared=4096 if name == "dynamic_shared" else 0)
    run = case.paused(case.rewritten(2**20), direct=turns.__next__, resident=1)
    assert run.launches > 2 and np.array_equal(run.out, case.native())


def test_only_loops_that_may_be_long_have_a_place_to_pause():
    nest = f"#pragma unroll 1\nfor (int a = 0; a < out[99]; a++)\n#pragma unroll 1\nfor (int b = 0; b < n; b++) {MIX}"
    case = case_of(f"\n{nest}")
    assert len(case.rewritten(8192).places) == 2
    assert len(case.rewritten(8192, is_fitted=True).places) == 1
    assert len(replace(case, n=10**6).rewritten(8192, is_fitted=True).places) == 2


def test_only_a_sparse_launch_on_a_large_card_gives_up_occupancy_for_registers(monkeypatch):
    ptx = case_of(f"while (h % 7) {MIX}").ptx
    how = {"grid": (0, 1, 1), "block": (256, 1, 1), "variables_at": VARIABLES, "will_run": False}

    def limit(architecture, is_sparse):
        pausable = rewrite.make_pausable(
            parse(ptx), "k", architecture=architecture, is_sparse=is_sparse, **how
        )
        return int(parse(pausable.ptx).functions["k"].directives["maxnreg"][0])

    monkeypatch.setattr(rewrite, "register_count", lambda cubin: 48)
    monkeypatch.setattr(rewrite, "cached", lambda key, make: make())
    assert (limit(90, False), limit(90, True), limit(86, True)) == (48, 80, 48)


ROLLED = "\n#pragma unroll 1\nfor (int i = 0; "


@pytest.mark.parametrize(
    ("loop", "who"),
    [
        (f"i < n; i++) {{ {SWAP} }}", "block"),
        (f"i < n + block; i++) {{ if (h & 1) {MIX} if (i % 3) {{ {SWAP} }} }}", "block"),
        (f"i < n + t / 2; i++) {{ {SWAP} }}", "block"),
        (f"__syncthreads_or(i < n + t); i++) {MIX}", "block"),
        (f"i < n + block; i++) {MIX} {SWAP}", "warp"),
        ("i < n; i++) h += __shfl_xor_sync(15, h * i, 1);", "warp"),
        (f"__any_sync(15, i < n + t); i++) {MIX}", "warp"),
        (f"i < n + __shfl_sync(15, h, 2) % 3; i++) {MIX}", "warp"),
        (f"i < n + t; i++) {MIX}", "thread"),
        ("!out[99]; i++) if (i == n) atomicExch(out + 99, 1); __syncthreads();", "thread"),
        (f"__any_sync(3 << t / 2 * 2, i < n + t); i++) {MIX} {SWAP}", "thread"),
        (f"i < n + __shfl_sync(3 << t / 2 * 2, h, 0, 2) % 3; i++) {MIX} {SWAP}", "thread"),
        (f"i < n; i++) {{ for (int j = 0; j < n * t; j++) {MIX} {SWAP} }}", "thread"),
        ("i < n; i++) if ((i + t) % 2) h += __shfl_xor_sync(15, h, 1);", "thread"),
    ],
)
def test_threads_pause_as_one_only_if_they_are_in_step(device, loop, who):
    case = case_of(ROLLED + loop, device, n=8)
    pausable = case.rewritten(1)
    by_warp = "warp" if "vote.sync.any.pred $sw" in pausable.ptx else "thread"
    assert who == ("block" if "red.or.pred $sw" in pausable.ptx else by_warp)
    run = case.paused(pausable)
    assert run.pauses and np.array_equal(run.out, case.native())


@pytest.mark.parametrize(
    ("more", "block", "is_in_step"),
    [
        ("t / 32", (64, 1, 1), True),
        ("(blockIdx.x * blockDim.x + t) / 32", (64, 1, 1), True),
        ("threadIdx.y", (32, 2, 1), True),
        ("t / 16", (64, 1, 1), False),
        ("(t + 8) / 32", (64, 1, 1), False),
        ("(blockIdx.x * blockDim.x + t) / 32", (48, 1, 1), False),
        ("threadIdx.y", (16, 4, 1), False),
    ],
)
def test_lanes_are_in_step_if_a_loop_depends_only_on_their_warp(device, more, block, is_in_step):
    numbering = "me = (block * blockDim.y + threadIdx.y) * blockDim.x + t, h = me;"
    case = case_of(f"{numbering} {ROLLED} i < n + {more}; i++) {MIX}", device, 2, grid=(2, 1, 1), block=block)
    pausable = case.rewritten(1)
    assert ("vote.sync.any.pred $sw" in pausable.ptx) == is_in_step
    assert np.array_equal(case.paused(pausable).out, case.native())


ALONE = f"{ROLLED} i < n * t; i++) {MIX}"  # Threads leave it one by one.


def swap(name):
    """The compiler cannot merge its barriers with those of another name."""
    barrier = f'asm volatile("barrier.sync 0; // {name}" ::: "memory");'
    return SWAP.replace("__syncthreads();", barrier)


@pytest.mark.parametrize(
    ("body", "counted"),
    [
        (f"{ALONE} {SWAP} {SWAP}", 1),
        (f"{SWAP} {ALONE} {SWAP} {SWAP} {ALONE} {SWAP}", 2),
        (f"{ROLLED} i < n; i++) {{ {SWAP} {ALONE} {SWAP} }}", 2),
        (f"{ROLLED} i < n; i++) {{ {ALONE} {SWAP} h += __syncthreads_count(h & 1); {SWAP} }}", 1),
        (f"{ROLLED} i < n; i++) {{ {ALONE} if (i % 3) {{ {SWAP} }} {SWAP} }}", 2),
        (f"{ROLLED} i < n; i++) {{ {ALONE} {ROLLED} __syncthreads(), i < 3; i++) {{ {SWAP} }} }}", 1),
        # One that pauses on its way out is missed at a barrier that it would never have come to.
        (
            f"{ROLLED} i < n; i++) {{ {ALONE} __syncthreads(); if (t == 3) {{ {ALONE} out[999 + block] = h; return; }}"
            "__syncthreads(); h += out[999 + block]; __syncthreads(); }",
            2,
        ),
        # Threads meet by different instructions.
        (f"{ROLLED} i < n; i++) {{ {ALONE} if (t % 2) {{ {swap('odd')} }} else {{ {swap('even')} }} }}", 4),
    ],
)
def test_a_barrier_counts_its_threads_only_if_one_may_have_paused_since_the_last(device, body, counted):
    case = case_of(body, device, n=5)
    pausable = case.rewritten(1)
    assert pausable.ptx.count("red.popc.u32 $sw") == counted
    run = case.paused(pausable)
    assert run.pauses and np.array_equal(run.out, case.native())


@pytest.mark.parametrize("meeting", ["__syncthreads();", "__syncwarp(15);"])
def test_a_thread_that_pauses_on_its_way_out_is_waited_for(meeting):
    case = case_of(f"if (t == 3) {{ {ALONE} out[99 + block] = h; return; }} {meeting} h = out[99 + block];")
    run = case.paused(case.rewritten(1))
    assert run.pauses and run.out[0] == run.out[99] + 1 and np.array_equal(run.out, case.native())


@pytest.mark.parametrize("meeting", ["__syncthreads();", ""])
def test_the_last_turn_of_an_inner_loop_counts_toward_the_next_look(meeting):
    tiles = f"{ROLLED} i < n; i += n) {{ {meeting} {ROLLED} i < 40; i++) {MIX} }}"
    case = case_of(
        f"{ROLLED} i < 99 * n; i++) {{ {tiles} *(volatile int*)(out + 99) = i; }}", n=1, grid=(1, 1, 1)
    )
    assert 0 < case.paused(case.rewritten(600), launches=1).out[99] < 5


def test_a_kernel_that_is_slower_than_its_proof_is_late_only_once():
    case = case_of(f"{ROLLED} i < n; i++) {MIX}", grid=(2, 1, 1))
    kernel, pacer, late = LoadedKernel(Interpreter(), case.rewritten(64)), pacing.Pacer(), 0
    for number, n in enumerate([10, 20_000] * 5):
        launch, seconds = (
            Launch(kernel, case.grid, replace(case, n=n).arguments, number, number + 1),
            2e-6 * n,
        )
        (portion,) = pacer.portions(iter([launch]), 0, 0.005)
        late += portion.first is not None and seconds > 0.005
        pacer.measured([portion], number, number + 1, seconds, launch.blocks, was_whole=True)
    assert late == 1


def driven(case, launches, budget, **options):
    """With the real pacer. Returns the memory, and the portions before each deadline."""
    with closing(Interpreter(**options) if case.gpu is None else gpu_machine(case.gpu)) as machine:
        machine.map(STATE, 2**16)
        driver, kernel = Driver(machine), LoadedKernel(machine, case.rewritten(64))
        groups, measured = [], driver._pacer.measured
        driver._pacer.measured = lambda *given, **named: groups.append(given[0]) or measured(*given, **named)

        def plan(number):
            if number == len(launches):
                return None
            return Launch(kernel, case.grid, replace(case, n=launches[number]).arguments, number, number + 1)

        list(driver.run(plan(0), budget, plan=plan))
        return machine.read(STATE, 2**16).view(np.uint64), groups


def mixed(threads, launches, before=None):
    values = before[:threads] if before else [0] * threads
    for n, me in itertools.product(launches, range(threads)):
        h = me + values[me]
        for _ in range(n):
            h = (h * h + me) % 2**32
        values[me] = (h + 1) % 2**32
    return values


def test_short_launches_share_a_gate_and_a_long_one_among_them_pauses(device, monkeypatch):
    # On both devices, the proof of 500 turns then outlasts the budget.
    budget = 1e-3 if device != "cpu" else 3e-8
    monkeypatch.setattr(pacing, "SECONDS_PER_COST", budget / 1000)
    case, launches = (
        case_of(f"for (int i = 0; i < n; i++) {MIX}", device, grid=(2, 1, 1)),
        [3] * 9 + [3000] + [2] * 9,
    )
    out, groups = driven(case, launches, budget)
    portions = [one for group in groups for one in group]
    assert out[:8].tolist() == mixed(8, launches)
    assert max(len(one.launches) for one in portions) > 2
    assert min(one.launches[0].number for one in portions if one.first is None) == 9
    assert all(one.longest <= budget for one in portions)


@pytest.mark.parametrize("grid", [(23, 1, 1), (3, 7, 1), (2, 3, 4), (11, 2, 1)])
def test_a_launch_of_short_blocks_runs_in_boxes_that_are_proved_to_fit(grid, monkeypatch):
    monkeypatch.setattr(pacing, "SECONDS_PER_COST", 1e-11)
    monkeypatch.setattr(pacing, "BOX_LOSS", 0)
    out, groups = driven(case_of(f"for (int i = 0; i < n; i++) {MIX}", grid=grid), [3, 4], 1e-8)
    threads, portions = 4 * math.prod(grid), [one for group in groups for one in group]
    assert out[:threads].tolist() == mixed(threads, [3, 4]) and not out[threads:].any()
    assert len(portions) > 4 and all(one.first is not None and one.longest <= 1e-8 for one in portions)


def test_boxes_that_end_long_before_their_proof_share_a_deadline(device, monkeypatch):
    # One wave is then proved to take a few tenths of the budget, and takes far less.
    budget = 1.0
    monkeypatch.setattr(pacing, "SECONDS_PER_COST", budget / 1000)
    monkeypatch.setattr(LoadedKernel, "at_once", 2)
    monkeypatch.setattr(pacing, "BOX_LOSS", -1)
    out, groups = driven(
        case_of(f"for (int i = 0; i < n; i++) {MIX}", device, grid=(7, 3, 1)), [3, 4, 2], budget
    )
    assert out[:84].tolist() == mixed(84, [3, 4, 2]) and not out[84:].any()
    assert max(len({one.launches[0].number for one in group}) for group in groups) == 3
    assert all(one.first is not None and one.blocks <= 7 for group in groups for one in group)


@pytest.mark.parametrize("seed", range(6))
def test_each_block_runs_once_whichever_gates_shut(seed, monkeypatch):
    """The clock leaps at random, so groups of boxes and whole launches are cut anywhere."""
    monkeypatch.setattr(pacing, "SECONDS_PER_COST", 1e-6)
    monkeypatch.setattr(pacing, "BOX_LOSS", -1)
    chance, kinds = random.Random(seed), [(7, 2, 1), (2, 1, 1), (3, 1, 1)]
    ticks = itertools.accumulate(iter(lambda: 10**6 if chance.random() < 0.06 else 1000, None))
    case = case_of(f"for (int i = 0; i < n; i++) {MIX}", grid=(0, 0, 0))
    machine, wanted, launches = Interpreter(clock=ticks.__next__), [0] * 56, []
    machine.map(STATE, 2**16)
    kernels = {grid: LoadedKernel(machine, case.rewritten(2**20)) for grid in kinds}
    for number in range(40):
        grid, n = chance.choice(kinds), chance.randrange(4)
        launches.append(Launch(kernels[grid], grid, replace(case, n=n).arguments, number, number + 1))
        wanted[: 4 * math.prod(grid)] = mixed(4 * math.prod(grid), [n], wanted)
    list(Driver(machine).run(launches[0], 1e-3, plan=dict(enumerate(launches)).get))
    assert machine.read(STATE, 8 * 56).view(np.uint64).tolist() == wanted


@pytest.mark.parametrize("seed", range(6))
def test_each_block_of_the_pausable_form_runs_once_wherever_the_deadline_falls(seed):
    chance = random.Random(seed)
    ticks = itertools.accumulate(iter(lambda: chance.randrange(60_000), None))
    case = case_of(f"{ROLLED} i < n + out[999]; i++) {MIX}", n=3, grid=(90, 1, 1))
    run = case.paused(case.rewritten(64), 1e-3, clock=ticks.__next__, resident=4, seed=seed)
    assert run.launches > 4 and run.out[:360].tolist() == mixed(360, [3]) and not run.out[360:].any()


def test_a_thread_that_leaves_at_once_needs_no_gate_and_a_shut_gate_stops_all_others():
    source = (
        'extern "C" __global__ void k(long long* out, int n) { if (threadIdx.x < n) out[threadIdx.x] = 1; }'
    )
    case, machine = Case(compile_to_ptx(source, "k.cu", 75), "k", 0), Interpreter()
    machine.map(STATE, 32)
    kernel = LoadedKernel(machine, case.rewritten(64))
    for n, gate in ((0, 0), (3, kernel.address)):  # Nothing can be read at 0.
        arguments = [*replace(case, n=n).arguments, BOX.pack(gate, 0, 0, 0, *case.grid)]
        machine.launch(kernel.module, kernel.pausable.direct.boxed, case.grid, case.block, 0, arguments)
    assert not machine.read(STATE, 32).any()


def test_a_trap_in_the_direct_form_names_its_thread_and_stops_the_launches_after_it(device):
    case = case_of("if (n == 7 && me == 21) __trap();", device, grid=(2, 3, 1))
    with pytest.raises(LaunchFailed, match=r"thread 1 of block \(1, 2, 0\), at k.cu, line 5") as failure:
        driven(case, [1, 2, 3, 7, 5, 7], 1.0)
    assert failure.value.launch.number == 3


def test_a_kernel_that_can_fail_never_shares_a_gate():
    cases = case_of(MIX), case_of("if (n == 7) __trap();")
    kernels, pacer = [LoadedKernel(Interpreter(), one.rewritten(64)) for one in cases], pacing.Pacer()
    launches = [Launch(kernels[n % 3 == 2], cases[0].grid, cases[0].arguments, n, n + 1) for n in range(6)]
    for launch in launches:
        pacer.measured(pacer.portions(iter([launch]), 0, 1), launch.number, launch.following, 1e-4, 3, True)
    assert [len(one.launches) for one in pacer.portions(iter(launches), 0, 1)] == [2, 1, 2, 1]


def test_a_launch_of_one_block_does_not_make_one_of_a_wave_seem_long():
    case = case_of(MIX, grid=(0, 1, 1))
    kernel, pacer = LoadedKernel(Interpreter(resident=500), case.rewritten(64)), pacing.Pacer()
    launches = [Launch(kernel, (256 if n % 2 else 1, 1, 1), case.arguments, n, n + 1) for n in range(20)]
    pacer.measured(pacer.portions(iter(launches), 0, 0.005), 0, 1, 1e-5, 1, was_whole=True)
    assert [len(one.launches) for one in pacer.portions(iter(launches[1:]), 0, 0.005)] == [19]
