"""The campaigns that the soak interrupts."""

from dataclasses import dataclass
from pathlib import Path

WORKLOADS = Path(__file__).parents[1] / "workloads"
EXAMPLES = Path(__file__).parents[2] / "examples"


@dataclass(frozen=True)
class Case:
    """The parameters should give about 6 s of work: for one core, and for a whole H100."""

    workload: str
    on_cpu: dict | None  # None if it needs a GPU.
    on_gpu: dict
    can_fork: bool = False

    def params_on(self, device):
        return self.on_gpu if device.is_gpu else self.on_cpu


CASES = {
    "mixed": Case(
        str(WORKLOADS / "mixed.py"), {"stop": 15 * 10**6, "every": 20}, {"stop": 15 * 10**9, "every": 20_000}
    ),
    "pseudoprimes": Case("pseudoprimes", {"stop": 6 * 10**7}, {"stop": 3 * 10**10}),
    "lorenz": Case("lorenz", {"steps": 10**6}, {"lanes": 10**5, "steps": 6 * 10**6}, can_fork=True),
    "ising": Case(
        "ising",
        {"size": 1024, "sweeps": 3000, "frame_every": 500},
        {"size": 8192, "sweeps": 10**5, "frame_every": 10**4},
        can_fork=True,
    ),
    # One launch of an unmodified kernel, so each checkpoint but the last is in mid-launch.
    "fifth-powers": Case(str(EXAMPLES / "fifth_powers.py"), None, {"limit": 3000}),
    "host-step": Case(str(WORKLOADS / "stirring.py"), None, {"steps": 100}),
    "program": Case(str(WORKLOADS / "logbook.cu"), None, {"arguments": "2000"}),
}
