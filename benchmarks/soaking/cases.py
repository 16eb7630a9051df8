"""The campaigns that the soak interrupts."""

from dataclasses import dataclass
from pathlib import Path

WORKLOADS = Path(__file__).parents[1] / "workloads"


@dataclass(frozen=True)
class Case:
    """The parameters should give about 6 s of work: for one core, and for a whole H100."""

    workload: str
    on_cpu: dict
    on_gpu: dict


CASES = {
    "mixed": Case(
        str(WORKLOADS / "mixed.py"), {"stop": 15 * 10**6, "every": 20}, {"stop": 15 * 10**9, "every": 20_000}
    ),
    "pseudoprimes": Case("pseudoprimes", {"stop": 6 * 10**7}, {"stop": 3 * 10**10}),
}
