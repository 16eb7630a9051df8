"""Slicewise's own worker, in which SIGUSR1 causes a real illegal address on its device."""

import ctypes
import os
import resource
import signal

from slicewise.tasks.workers import worker

STRAY = 'extern "C" __global__ void stray() { *(volatile long long *)8 = 1; }'


def stray_cubin(major, minor):
    from cuda.core import Program, ProgramOptions

    return bytes(Program(STRAY, "c++", ProgramOptions(arch=f"sm_{major}{minor}")).compile("cubin").code)


def stray_on_gpu():
    """The kernel shares the worker's context, so every later call there fails with error 700."""
    from slicewise.kernels.launching.backends.cuda.driver import api, call, capability

    device = call(api.cuDeviceGet, 0)
    call(api.cuCtxSetCurrent, call(api.cuDevicePrimaryCtxRetain, device))
    module = call(api.cuModuleLoadData, stray_cubin(*capability(device)))
    call(api.cuLaunchKernel, call(api.cuModuleGetFunction, module, b"stray"), 1, 1, 1, 1, 1, 1, 0, 0, 0, 0)


def stray(number, frame):
    if os.environ["SOAK_DEVICE"] == "cpu":
        ctypes.string_at(8)
    else:
        stray_on_gpu()


def main(link):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGUSR1, stray)
    worker.main(link)
