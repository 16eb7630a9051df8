"""Host steps against the same loop in CuPy, and a kernel pass beside a host pass. It needs a GPU of its own."""

import argparse
import time
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import cupy
from harness.figures import Figure, Report, add_report_arguments, find_device
from harness.timing import Bench, Trial, prepared
from slicewise.storage.store import Store
from workloads import hosted

OPTIONS = {"launch": "5ms", "slice": "0.2s"}


def cupy_seconds(p):
    """Of one step."""
    kernel = cupy.RawKernel(hosted.SOURCE, p.kernel)
    s = SimpleNamespace(**{name: cupy.zeros(shape, dtype) for name, (dtype, shape) in hosted.STATE.items()})
    hosted.launch(kernel, s, p)
    cupy.cuda.Device().synchronize()
    began = time.perf_counter()
    for _ in range(p.steps):
        hosted.launch(kernel, s, p)
    cupy.cuda.Device().synchronize()
    return (time.perf_counter() - began) / p.steps


class TimedTrial(Trial):
    def __init__(self, bench, name, params):
        super().__init__(bench, f"{hosted.__file__}:{name}", params, self._add_up, **OPTIONS)
        self._sums = []

    def step_seconds(self):
        """In the slices after the first steps, which compile."""
        with self.session as session:
            session.run()
        (work, seconds), *_, (all_work, all_seconds) = (one for one in self._sums if one[0])
        return (all_seconds - seconds) / (all_work - work)

    def _add_up(self):
        samples = Store(self.store).read().timeline.samples
        self._sums.append((sum(one.work for one in samples), sum(one.seconds for one in samples)))


def compared(what, base, ours, least):
    return Figure(
        what, base / ours, least=least, basis=f"{1e6 * ours:,.1f} us a step against {1e6 * base:,.1f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_report_arguments(parser)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of steps")
    options = parser.parse_args()
    device = find_device("cuda:0")
    report = Report(options.json, device, options.commit)
    with TemporaryDirectory(dir=options.folder) as folder:
        bench = Bench(device, Path(folder), options.scale)
        turns = round(1e-3 * 4096 / cupy_seconds(hosted.Params(50, turns=4096)))
        loops = [
            hosted.Params(bench.sized(3000), name, turns, reads)
            for name in hosted.KERNELS
            for reads in (False, True)
        ]
        trials = {p: TimedTrial(bench, "host_step", asdict(p)) for p in loops}
        for name in ("kernel_pass", "beside_host_pass"):
            trials[name] = TimedTrial(bench, name, {"steps": bench.sized(60_000)})
        with prepared(trials):
            alone, beside = (trials[name].step_seconds() for name in ("kernel_pass", "beside_host_pass"))
            report.add("an empty host pass", compared("speed against none", alone, beside, 0.9))
            for p in loops:
                title = f"1 ms launches, {p.kernel}, {'each after a read' if p.reads else 'with no read'}"
                ours, base = trials[p].step_seconds(), cupy_seconds(replace(p, steps=200))
                report.add(title, compared("speed against CuPy", base, ours, 0.97))


if __name__ == "__main__":
    main()
