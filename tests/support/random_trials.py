"""Compares random kernels with their pausable forms. As a program, it does so on a GPU:

python tests/support/random_trials.py 1000
"""

import math
import multiprocessing
import random
import sys
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from pausing import Case
from random_kernels import KINDS, random_program
from slicewise.kernels import WorkloadError
from slicewise.kernels.ptx.assembler import assemble
from slicewise.kernels.ptx.lowering.steps import Resources
from slicewise.kernels.ptx.toolchain import compile_to_ptx

MOST_LAUNCHES = 20_000
PASSES = {"same", "same, with a note", "refused"}


@dataclass
class Trial:
    seed: int
    case: Case
    budget: float
    first: object = None  # The pausable forms, unless they are refused.
    main: object = None
    cubins: tuple = (b"", b"", b"")  # Of the native module and of those two.


def prepared(seed, architecture=75, is_for_gpu=False, kinds=KINDS):
    """All that needs no device."""
    chance = random.Random(seed)
    source, options = random_program(seed, 32 if is_for_gpu else 4, kinds)
    threads = chance.choice([32, 64, 96]) if is_for_gpu else 4
    grid = chance.choice([1, 3, 7] if is_for_gpu else [1, 2])
    ptx = compile_to_ptx(source, "random.cu", architecture, options)
    case = Case(
        ptx,
        "main_kernel",
        2,
        (grid, 1, 1),
        (threads, 1, 1),
        architecture=architecture,
        first="first_kernel",
        resources=Resources(heap=2**18),
    )
    trial = Trial(seed, case, chance.choice([0, 0, 2e-6, 5e-6] if is_for_gpu else [0, 3e-9, 12e-9]))
    try:
        trial.first = replace(case, name=case.first).rewritten(1)
        trial.main = case.rewritten(chance.choice([1, 1, 40, 300, 2000]), is_fitted=chance.random() < 0.4)
    except WorkloadError:
        return trial
    if is_for_gpu:
        trial.cubins = tuple(assemble(one, architecture) for one in (ptx, trial.first.ptx, trial.main.ptx))
    return trial


def outcome(trial, gpu=None, launches=MOST_LAUNCHES):
    """A few words, and how often blocks paused."""
    if not trial.main:
        return "refused", 0
    case, (native, first, main) = replace(trial.case, gpu=gpu), trial.cubins
    expected = case.native(native)
    if expected[2::3].any():
        return "the native kernel gave up waiting", 0
    chance = random.Random(trial.seed)
    share = chance.choice(
        [0, 0, 0.5, 1]
    )  # Of the blocks that run in the direct form, where its cost is finite.
    direct = trial.main.direct
    is_bounded = direct and direct.cost.of_launch(case.arguments, case.grid) < math.inf
    variables = case.paused(trial.first, cubin=first, direct=lambda: bool(share)).variables
    run = case.paused(
        trial.main,
        trial.budget,
        launches=launches,
        cubin=main,
        variables=variables,
        seed=trial.seed,
        direct=lambda: is_bounded and chance.random() < share,
    )
    if not run.is_finished:
        return "never ends", run.pauses
    note = ", with a note" if any(not one.may_vary for one in trial.main.notes) else ""
    differing = np.flatnonzero(run.out != expected) % 3
    verdict = "same" if not len(differing) else "other floats" if (differing == 1).all() else "other integers"
    return verdict + note, run.pauses


def outcomes_on_gpu(gpu, seeds, kinds=KINDS):
    """Other processes compile, and this one has the device."""
    from slicewise.kernels.launching.backends.cuda import driver

    major, minor = driver.capability(device := driver.devices()[gpu])
    prepare = partial(prepared, architecture=10 * major + minor, is_for_gpu=True, kinds=kinds)
    with multiprocessing.get_context("spawn").Pool() as pool:
        for trial in pool.imap_unordered(prepare, seeds):
            yield trial.seed, *outcome(trial, device)


def main(count):
    from slicewise.kernels.launching.backends.cuda import driver

    verdicts, paused = Counter(), 0
    for seed, verdict, pauses in outcomes_on_gpu(next(iter(driver.devices())), range(count)):
        verdicts[verdict] += 1
        paused += bool(pauses)
        if verdict != "same":
            print(f"seed {seed}: {verdict}", flush=True)
    print(f"{dict(verdicts)}; {paused} of them paused")
    return not PASSES.issuperset(verdicts)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
