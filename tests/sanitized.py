"""A short run of each shape on the first GPU, in this one process, for compute-sanitizer to watch."""

from pathlib import Path

from launching import Compiled, Stepping
from slicewise.kernels.backends.cuda import driver

WORKLOADS = Path(__file__).parent / "workloads"
MIXED = Path(__file__).parents[1] / "benchmarks" / "workloads" / "mixed.py"

if __name__ == "__main__":
    gpu = next(iter(driver.devices()))
    for compiled in (
        Compiled(str(MIXED), gpu, stop=40_000, every=20),
        Compiled(f"{WORKLOADS}/jobs.py:sweep", gpu, stop=20_000),
        Stepping(f"{WORKLOADS}/walks.py:workload", gpu, lanes=700, steps=60, life=90),
        Stepping(f"{WORKLOADS}/ring.py", gpu, cells=1500, steps=12),
    ):
        print(compiled.bound.shape.stored_as, len(compiled.run(budget=0.002, cuts=[7]).launches), "launches")
