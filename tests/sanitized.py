"""A short run of each shape and of each paused kernel, in this one process, for compute-sanitizer to watch."""

from dataclasses import replace
from pathlib import Path

from slicewise.kernels.ptx import addresses

# The sanitizer keeps the usual addresses for itself. This must come before the imports that read them.
addresses.ADDRESSES = addresses.FORMAT_2_ADDRESSES

from launching import Compiled, Stepping
from ptx.test_pausing import ON_A_GPU, on_gpu
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.launching.backends.cuda import driver
from slicewise.kernels.launching.backends.selection import compile_for, open_backend
from slicewise.kernels.launching.pausable.long_items import PausingLauncher
from workloads import long_work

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
    for name in ON_A_GPU.split():
        case = on_gpu(gpu, name, n=40)
        case = replace(case, grid=(3, 1, 1), n=5 if name in ("nested", "lock") else case.n)
        print(name, case.paused(case.rewritten(1)).pauses, "pauses")
    bound = bind(long_work.sweep, {"count": 300, "turns": 3000}, {})
    backend = open_backend(gpu, compile_for(gpu, bound, is_pausing=True), {})
    batches = PausingLauncher(backend, lambda: bound).run(range(300), 1e-4, lambda: False, range(1), 1)
    print("long items", sum(len(batch.launches) for batch in batches), "launches")
