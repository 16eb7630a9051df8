"""How far `slicewise profile` can be trusted."""

import time

from harness.figures import Figure
from harness.subprocess_proxy import SubprocessProxy
from harness.timing import Trial, prepared
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.loading.finding import Location, load

COMPUTE_BOUND = {
    "collatz": {"stop": 10**12},
    "pseudoprimes": {"stop": 10**13},
    "npb-ep": {"size": "E"},
    "photon-slab": {"photons": 10**12},
    "lorenz": {"lanes": 10**6, "steps": 10**9},
    "ising": {"size": 32768, "sweeps": 10**9},
}


def prober(workload, params, device):
    """For `SubprocessProxy`. The function that it returns takes the name of a measurement."""
    from slicewise.tasks.profiling import profiler
    from slicewise.tasks.profiling.probe import Probe

    probe = Probe(bind(load(Location.of(workload)), params, {}), device, None)
    lanes = range(getattr(probe.bound, "window", 1))

    def from_16():
        grant = probe.backend.confine(16)
        part = profiler.steady_rate(probe, 0.1, lanes) * grant.of / grant.granted
        probe.backend.confine(None)
        return part, profiler.steady_rate(probe, 0.1, lanes)

    measurements = {
        "from 16": from_16,
        "cost": lambda: profiler.clean_cost(probe, range(min(len(lanes), probe.backend.threads)))[0],
        "load": lambda: probe.run(range(probe.length), 0.1, 3.0),
        "seconds": lambda: profiler.over_items(probe, 0.1)[1],
    }
    return lambda name: measurements[name]()


def measure(bench):
    probes = {
        name: SubprocessProxy(f"{__name__}:prober", name, p, bench.device.id)
        for name, p in COMPUTE_BOUND.items()
    }
    with prepared(probes):
        for name, probe in probes.items():
            estimate, rate = probe.run("from 16")
            yield Figure(f"{name}, from 16 multiprocessors against all", estimate / rate, least=0.9, most=1.1)
        for name in ("collatz", "lorenz"):
            idle, load = probes[name].run("cost"), probes["photon-slab"].start("load")
            time.sleep(0.2)
            loaded = probes[name].run("cost")
            load.result()
            basis = (
                f"{loaded.cycles / idle.cycles:.4f} in cycles; {idle.seconds * 1e9:.4g} ns; "
                f"{loaded.disturbed:.0%} disturbed against {idle.disturbed:.0%}"
            )
            ratio = loaded.seconds / idle.seconds
            yield Figure(
                f"{name}, clean cost under load against idle", ratio, least=0.98, most=1.02, basis=basis
            )


def estimate(bench):
    params = {"stop": bench.sized(4e11)}
    trials = {
        "probe": SubprocessProxy(f"{__name__}:prober", "pseudoprimes", params, bench.device.id),
        "real": Trial(bench, "pseudoprimes", params, slice="60s"),
    }
    with prepared(trials):
        estimated, real = trials["probe"].run("seconds"), trials["real"].run().seconds
    basis = f"{estimated:.1f} s against {real:.1f} s"
    yield Figure(
        "estimated duration against the real one", estimated / real, least=0.9, most=1.1, basis=basis
    )
