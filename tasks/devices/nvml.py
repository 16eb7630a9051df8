"""What NVML says of a GPU."""

import platform
import sys
from typing import Any

import pynvml

Unavailable = pynvml.NVMLError

IS_WSL = sys.platform == "linux" and "microsoft" in platform.release().lower()

_THROTTLES = {
    0x4: "its power limit",
    0x8: "a hardware slowdown",
    0x20: "heat",
    0x40: "heat",
    0x80: "its power supply",
}


class Sensors:
    """Making one, and each reading, may raise `Unavailable`."""

    def __init__(self, uuid: str) -> None:
        pynvml.nvmlInit()
        self._handle: Any = pynvml.nvmlDeviceGetHandleByUUID(uuid)

    def has_display(self) -> bool:
        return bool(pynvml.nvmlDeviceGetDisplayActive(self._handle))

    def temperature(self) -> float:
        return pynvml.nvmlDeviceGetTemperature(self._handle, pynvml.NVML_TEMPERATURE_GPU)

    def free_memory(self) -> int:
        return int(pynvml.nvmlDeviceGetMemoryInfo(self._handle).free)

    def utilisation(self) -> float:
        return int(pynvml.nvmlDeviceGetUtilizationRates(self._handle).gpu) / 100

    def processes(self) -> int | None:
        """Those with a compute context, or None if the list cannot be trusted. The caller has one.

        Under WDDM the list has the desktop's processes too. Under WSL2 or in a container it may be empty. Its ids
        are the host's, and mean nothing in a container.
        """
        if IS_WSL or (sys.platform == "win32" and self._may_be_wddm()):
            return None
        return len(pynvml.nvmlDeviceGetComputeRunningProcesses(self._handle)) or None

    def throttled_by(self) -> list[str]:
        reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._handle)
        return sorted({cause for bit, cause in _THROTTLES.items() if reasons & bit})

    def _may_be_wddm(self) -> bool:
        try:
            return pynvml.nvmlDeviceGetCurrentDriverModel(self._handle) == pynvml.NVML_DRIVER_WDDM
        except Unavailable:  # The function that pynvml calls came with driver 555.
            return True
