"""Calls into the CUDA driver, with its failures as `DeviceError`. A campaign makes them only in child processes."""

from typing import Any
from uuid import UUID

from cuda.bindings import driver as _driver  # pyright: ignore[reportAttributeAccessIssue]

from ....errors import DeviceError

api: Any = _driver


def call(function: Any, *arguments: Any) -> Any:
    """The function's results, without its status."""
    return checked(function.__name__, *function(*arguments))


def checked(name: str, status: Any, *results: Any) -> Any:
    if status:
        meaning = api.cuGetErrorString(status)[1] or b"unknown error"
        watchdog = status == api.CUresult.CUDA_ERROR_LAUNCH_TIMEOUT
        raise DeviceError(f"CUDA error {int(status)} in {name}: {meaning.decode()}", watchdog, int(status))
    return results[0] if len(results) == 1 else results


def devices() -> dict[str, Any]:
    """The visible GPUs by UUID, in CUDA's order."""
    call(api.cuInit, 0)
    handles = [call(api.cuDeviceGet, ordinal) for ordinal in range(call(api.cuDeviceGetCount))]
    return {f"GPU-{UUID(bytes=bytes(call(api.cuDeviceGetUuid, handle).bytes))}": handle for handle in handles}


def device(uuid: str) -> Any:
    if (handle := devices().get(uuid)) is None:
        raise DeviceError("the driver no longer lists it")
    return handle


def version() -> int:
    """The newest CUDA that the driver supports, such as 13."""
    return call(api.cuDriverGetVersion) // 1000


def attribute(device: Any, name: str) -> int:
    return call(
        api.cuDeviceGetAttribute, getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device
    )


def capability(device: Any) -> tuple[int, int]:
    return attribute(device, "COMPUTE_CAPABILITY_MAJOR"), attribute(device, "COMPUTE_CAPABILITY_MINOR")
