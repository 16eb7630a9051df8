"""Lists the GPUs. It runs in a child process, since CUDA reads its list of devices only once in each."""

import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from ...kernels.errors import DeviceError
from ...kernels.python.compiler.cuda import libraries
from ..process.child import Link
from .discovery import Device, Discovery
from .nvml import IS_WSL, Sensors, Unavailable

T = TypeVar("T")

OLDEST_DRIVER = 12
OLDEST_CAPABILITY = (5, 0)

INSTALL = "Install NVIDIA's driver, version 525 or later. In a container, start it with --gpus all."
REBOOT = "The driver's library and its kernel module differ, as after an update. Reboot."
REMEDIES = {  # By the error of cuInit.
    34: "A stub of libcuda was loaded in place of the driver's. Take CUDA's stubs folder out of LD_LIBRARY_PATH.",
    100: "Check that nvidia-smi lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it.",
    101: "Correct CUDA_VISIBLE_DEVICES.",
    802: "Start the nvidia-fabricmanager service.",
    803: REBOOT,
    804: f"{REBOOT} In a container, remove the cuda-compat package.",
    999: "This often follows a suspend. Reload the nvidia_uvm kernel module, or reboot.",
}


def main(link: Link) -> None:
    link.send(list_gpus())


def list_gpus() -> Discovery:
    try:
        from ...kernels.launching.backends.cuda import driver
    except ImportError:
        if sys.platform == "darwin":
            return Discovery((), "macOS has no CUDA")
        return Discovery((), "numba-cuda is not installed", "Install Slicewise again, with its dependencies.")
    try:
        handles = driver.devices()
        if (version := driver.version()) < OLDEST_DRIVER:
            return Discovery((), f"the NVIDIA driver is for CUDA {version}, and 12 is needed", INSTALL)
        gpus = [_describe(driver, ordinal, *entry) for ordinal, entry in enumerate(handles.items())]
    except DeviceError as error:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        setting = "" if visible is None else f", with CUDA_VISIBLE_DEVICES={visible!r}"
        return Discovery((), f"{error}{setting}", REMEDIES.get(error.code, "See whether nvidia-smi works."))
    except Exception:  # What cuda.bindings raises for a missing library differs between its versions.
        return Discovery((), "no NVIDIA driver was found", INSTALL)
    return served([(gpu, capability) for gpu, capability in gpus if capability >= OLDEST_CAPABILITY], version)


def served(gpus: list[tuple[Device, tuple[int, int]]], driver: int) -> Discovery:
    """Those of the GPUs that the installed libraries can compile for, with a driver for this CUDA."""
    if not gpus:
        return Discovery(
            (), "no GPU has compute capability 5.0 or later", "It takes a GeForce GTX 750 or newer."
        )
    misfits = {}
    for gpu, capability in gpus:
        try:
            libraries.require(capability, driver)
        except libraries.Misfit as misfit:
            misfits[gpu.name] = f"{gpu.name} ({gpu.model}) cannot be used: {misfit}"
    if usable := tuple(gpu for gpu, _ in gpus if gpu.name not in misfits):
        return Discovery(usable, misfits=misfits, doubt=libraries.doubt_about_bindings(driver))
    return Discovery((), "the CUDA libraries, the driver and the card do not fit each other", misfits=misfits)


def _describe(driver: Any, ordinal: int, uuid: str, handle: Any) -> tuple[Device, tuple[int, int]]:
    capability, is_tcc = driver.capability(handle), driver.attribute(handle, "TCC_DRIVER")
    device = Device(
        name=f"cuda:{ordinal}",
        id=uuid,
        model=driver.call(driver.api.cuDeviceGetName, 256, handle).partition(b"\0")[0].decode(),
        processors=driver.attribute(handle, "MULTIPROCESSOR_COUNT"),
        memory=driver.call(driver.api.cuDeviceTotalMem, handle),
        capability="{}.{}".format(*capability),
        # Under WSL2 the GPU is Windows', whose screen NVML may not see.
        watchdog=bool(driver.attribute(handle, "KERNEL_EXEC_TIMEOUT")) or IS_WSL,
        display=bool(_sensed(uuid, Sensors.has_display)),
        driver_mode="TCC" if is_tcc else "WDDM" if sys.platform == "win32" or IS_WSL else "Linux",
        preemption=bool(driver.attribute(handle, "COMPUTE_PREEMPTION_SUPPORTED")),
        free_memory=_sensed(uuid, Sensors.free_memory),
        temperature=_sensed(uuid, Sensors.temperature),
    )
    return device, capability


def _sensed(uuid: str, reading: Callable[[Sensors], T]) -> T | None:
    try:
        return reading(Sensors(uuid))
    except Unavailable:
        return None
