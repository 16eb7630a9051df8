"""What slicing costs: against Slicewise's own kernel as one launch, and against hand-written kernels."""

import numpy as np
from baselines import answers
from harness.figures import Figure
from harness.subprocess_proxy import SubprocessProxy
from harness.timing import Trial, Unsliced, prepared, run_in_turn

LEAST_RATIO = {"100ms": 0.99, "20ms": None, "5ms": 0.98, "1ms": None}
IN_NUMBA, IN_CUDA_C = "baselines.gpu:in_numba", "baselines.gpu:in_cuda_c"
BOTH = {"hand-written @cuda.jit": IN_NUMBA, "hand-written CUDA C": IN_CUDA_C}


def collatz(bench):
    return compare(bench, "collatz", {"start": 1, "stop": 1 + bench.sized(12e9)}, BOTH)


def pseudoprimes(bench):
    return compare(bench, "pseudoprimes", {"start": 10**12, "stop": 10**12 + bench.sized(1e10)}, BOTH)


def photon_slab(bench):
    rivals = {"hand-written @cuda.jit with ordinary float sums": IN_NUMBA}
    return compare(bench, "photon-slab", {"photons": bench.sized(5e9)}, rivals, least=None)


def npb_ep(bench):
    size = "D" if bench.device.is_gpu else "S"
    timings = run_in_turn({b: Trial(bench, "npb-ep", {"size": size}, launch=b) for b in ("100ms", "5ms")})
    for budget, timing in timings.items():
        basis = f"{timing.results.summary['pairs']:,} pairs"
        yield Figure(f"class {size} at {budget}", timing.seconds, "s", most=0.52, basis=basis)


def compare(bench, workload, params, rivals=None, least=0.95):
    """`rivals` names the makers of hand-written kernels, and `least` is the target against them."""
    # One unsliced run comes first and one last, so that neither a cold nor a hot device flatters the rest.
    trials = {
        "before": Unsliced(bench, workload, params),
        **{budget: Trial(bench, workload, params, launch=budget) for budget in LEAST_RATIO},
        "after": Unsliced(bench, workload, params),
    }
    others = {
        name: SubprocessProxy(maker, workload, params)
        for name, maker in (rivals or {}).items()
        if bench.device.is_gpu
    }
    with prepared(trials | others):
        timings = {name: trial.run() for name, trial in trials.items()}
        unsliced = min(timings["before"].seconds, timings["after"].seconds)
        for budget, target in LEAST_RATIO.items():
            timing = timings[budget]
            np.testing.assert_equal(timing.results.totals, timings["before"].results.totals)
            basis = (
                f"{timing.seconds:.4f} s in {len(timing.launches)} launches and {timing.checkpoints} checkpoints, "
                f"against {unsliced:.4f} s"
            )
            yield Figure(f"{budget} against one launch", unsliced / timing.seconds, least=target, basis=basis)
        yield from lengths("5ms", timings["5ms"])
        sliced = timings["100ms"]
        for name, other in others.items():
            seconds, answer = other.run()
            answers.check(name, answer, sliced.results)
            basis = f"{sliced.seconds:.4f} s against {seconds:.4f} s"
            yield Figure(f"100ms against {name}", seconds / sliced.seconds, least=least, basis=basis)


def lengths(what, timing):
    """The lengths of launches that had a budget of 5 ms."""
    milliseconds, basis = 1000 * timing.launches, f"{len(timing.launches)} launches"
    yield Figure(f"{what}, p99 launch", float(np.percentile(milliseconds, 99)), "ms", most=5.5, basis=basis)
    yield Figure(f"{what}, longest launch", float(milliseconds.max()), "ms", most=10)
