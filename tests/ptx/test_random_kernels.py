"""Random kernels give their native result, however often they pause."""

import pytest

pytest.importorskip("cuda.core")

from random_kernels import KINDS
from random_trials import PASSES, outcome, outcomes_on_gpu, prepared

OF_ONE_KIND = {"flag": 2, "lock": 0, "two_sites": 5, "pointer": 0}  # With a seed for each.
OF_ONE_KIND |= {"virtual": 0, "allocate": 0, "recurse": 0, "grid": 0}


@pytest.mark.slow
@pytest.mark.main_use
@pytest.mark.parametrize(
    ("seed", "kinds"),
    [
        *(pytest.param(seed, KINDS, id=str(seed)) for seed in range(1, 13)),
        *(pytest.param(seed, {kind, "assign"}, id=kind) for kind, seed in OF_ONE_KIND.items()),
    ],
)
def test_a_random_kernel_gives_the_same_in_the_interpreter(seed, kinds):
    assert outcome(prepared(seed, kinds=kinds), launches=2000)[0] in ("same", "same, with a note")


@pytest.mark.slow
@pytest.mark.gpu
def test_random_kernels_give_the_native_result_on_a_gpu(gpu):
    outcomes = list(outcomes_on_gpu(gpu, range(24)))
    assert [(seed, verdict) for seed, verdict, _ in outcomes if verdict not in PASSES] == []
    assert sum(pauses > 0 for *_, pauses in outcomes) > 12
