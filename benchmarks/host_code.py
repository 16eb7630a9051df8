"""Host steps against the same loop in CuPy, and a kernel pass beside a host pass. It needs a GPU of its own."""

import argparse
import time
from dataclasses import asdict
from types import SimpleNamespace

import cupy
from harness.figures import Figure, Report, add_report_arguments, find_device
from harness.launch_loop import sliced
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.launching.backends.selection import compile_for, open_backend
from slicewise.kernels.launching.duty_cycle import DutyCycle
from workloads import hosted

BUDGET, FIRST_STEPS = 0.005, 20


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


def step_seconds(device, workload, p):
    """After the first steps, which compile."""
    bound = bind(workload, asdict(p), {})
    backend = open_backend(device.id, compile_for(device.id, bound), bound.inputs)
    backend.memory.clear()
    launcher = backend.compiled.launcher(DutyCycle(backend, lambda: 1), lambda: bound)
    sliced(launcher, range(FIRST_STEPS), BUDGET)
    seconds, _ = sliced(launcher, range(FIRST_STEPS, p.steps), BUDGET)
    backend.close()
    return seconds / (p.steps - FIRST_STEPS)


def compared(what, base, ours, least):
    return Figure(
        what, base / ours, least=least, basis=f"{1e6 * ours:,.1f} us a step against {1e6 * base:,.1f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_report_arguments(parser)
    options = parser.parse_args()
    device = find_device("cuda:0")
    report = Report(options.json, device, options.commit)
    alone, beside = (
        step_seconds(device, one, hosted.Params(5000))
        for one in (hosted.kernel_pass, hosted.beside_host_pass)
    )
    report.add("an empty host pass", compared("speed against none", alone, beside, 0.9))
    for kernel in hosted.KERNELS:
        turns = round(1e-3 * 4096 / cupy_seconds(hosted.Params(30, kernel, 4096)))
        for reads in (False, True):
            p = hosted.Params(250, kernel, turns, reads)
            figure = compared(
                "speed against CuPy", cupy_seconds(p), step_seconds(device, hosted.host_step, p), 0.97
            )
            report.add(f"1 ms launches, {kernel}, {'each after a read' if reads else 'with no read'}", figure)


if __name__ == "__main__":
    main()
