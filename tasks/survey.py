"""Lists the GPUs. It runs in a child process, since CUDA reads its list of devices only once in each."""

import os
from typing import Any

from ..kernels.errors import DeviceError
from .child import Link
from .devices import Device, Survey

OLDEST_DRIVER = 12_000
OLDEST_CAPABILITY = (5, 0)


def main(link: Link) -> None:
    link.send(survey())


def survey() -> Survey:
    try:
        from ..kernels import driver
    except ImportError:
        return Survey((), "numba-cuda is not installed")
    try:
        handles = driver.devices()
        if (version := driver.call(driver.api.cuDriverGetVersion)) < OLDEST_DRIVER:
            return Survey((), f"the NVIDIA driver is for CUDA {version // 1000}, and 12 is needed: update it")
        gpus = [_describe(driver, ordinal, *entry) for ordinal, entry in enumerate(handles.items())]
    except DeviceError as error:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return Survey(
            (), str(error) + ("" if visible is None else f", with CUDA_VISIBLE_DEVICES={visible!r}")
        )
    except Exception:  # What cuda.bindings raises for a missing library differs between its versions.
        return Survey((), "no NVIDIA driver was found")
    usable = tuple(gpu for gpu, capability in gpus if capability >= OLDEST_CAPABILITY)
    return Survey(usable, "" if usable else "no GPU has compute capability 5.0 or later")


def _describe(driver: Any, ordinal: int, uuid: str, handle: Any) -> tuple[Device, tuple[int, int]]:
    capability = driver.capability(handle)
    device = Device(
        name=f"cuda:{ordinal}",
        id=uuid,
        model=driver.call(driver.api.cuDeviceGetName, 256, handle).partition(b"\0")[0].decode(),
        processors=driver.attribute(handle, "MULTIPROCESSOR_COUNT"),
        memory=driver.call(driver.api.cuDeviceTotalMem, handle),
        capability="{}.{}".format(*capability),
        watchdog=bool(driver.attribute(handle, "KERNEL_EXEC_TIMEOUT")),
        display=_has_display(uuid),
    )
    return device, capability


def _has_display(uuid: str) -> bool:
    import pynvml

    try:
        pynvml.nvmlInit()
        return bool(pynvml.nvmlDeviceGetDisplayActive(pynvml.nvmlDeviceGetHandleByUUID(uuid)))
    except pynvml.NVMLError:
        return False
