"""A worker whose device misbehaves as the file named by $SABOTAGE says.

That file holds a JSON list of orders. The first one for this device is used up by each new worker,
unless it is marked "always".
"""

import errno
import json
import os
from pathlib import Path

import numpy as np
from slicewise.kernels.errors import DeviceError
from slicewise.kernels.launching.backends.selection import open_backend
from slicewise.tasks.workers import worker


def next_order(device):
    file = Path(os.environ["SABOTAGE"])
    orders = json.loads(file.read_text())
    order = next((order for order in orders if order.get("device", device) == device), {})
    if order and not order.get("always"):
        orders.remove(order)
        file.write_text(json.dumps(orders))
    return order


def time_out(backend, device):
    """Error 702 cannot be had from a GPU without a watchdog, so the driver's answer is faked."""
    if device.startswith("GPU-"):
        from slicewise.kernels.launching.backends.cuda.driver import api

        def cuEventSynchronize(event):
            return (api.CUresult.CUDA_ERROR_LAUNCH_TIMEOUT,)

        api.cuEventSynchronize = cuEventSynchronize
    else:
        raise DeviceError("CUDA error 702: the launch timed out and was terminated", watchdog=True)


def stray(backend, device):
    """A real illegal address: the next launches look for their cursor where there is nothing."""
    if device.startswith("GPU-"):
        backend._control, backend.seek = 8, lambda control: None
    else:
        import ctypes

        ctypes.string_at(8)


def sabotaged(device, *arguments):
    order = next_order(device)
    if order.get("do") == "miscompute":
        from slicewise.kernels.python.device import self_test

        self_test.INPUT = (1, *self_test.INPUT[1:])
    backend = open_backend(device, *arguments)
    wait, rows, launches = backend.wait, backend.rows, iter(range(10**9))

    def waiting(slot):
        if order.get("do") == "fill the disk":
            raise OSError(errno.ENOSPC, "No space left on device")
        if next(launches) == order.get("after", 0) and order.get("do") in ("time out", "stray"):
            (time_out if order["do"] == "time out" else stray)(backend, device)
        return wait(slot)

    def flipping(slot, count):
        found = rows(slot, count)
        if order.get("do") == "flip" and order.setdefault("times", 1):
            order["times"] -= 1
            found[0, 2] ^= 1 + order["times"]
        return found

    def copying():
        if order.get("do") == "flip state" and next(copies) == order.get("after", 0):
            backend.memory.read(0, first := np.empty(1, np.uint8))
            backend.memory.write(0, first ^ 1)
        copy()

    backend.wait, backend.rows = waiting, flipping
    if order.get("do") == "flip state":
        copy, copies, backend.memory.copy = backend.memory.copy, iter(range(10**9)), copying
    return backend


def main(link):
    worker.open_backend = sabotaged
    worker.main(link)
