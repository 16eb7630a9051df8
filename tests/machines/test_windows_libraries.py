"""What Windows and its older drivers do otherwise, with stand-ins for them."""

import ctypes
from types import SimpleNamespace

from slicewise.storage.text import formatting
from slicewise.tasks.devices import nvml


def test_a_long_field_is_whole_though_snprintf_does_not_tell_its_length(monkeypatch):
    real = ctypes.pythonapi.PyOS_snprintf
    real.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p

    def as_with_msvc(buffer, size, *rest):
        length = real(buffer, size, *rest)
        return length if length <= size else -1

    monkeypatch.setattr(ctypes, "pythonapi", SimpleNamespace(PyOS_snprintf=as_with_msvc))
    for length in (63, 64, 65, 5000):
        assert formatting._in_c(b"%.*s", length, b"A" * 6000) == b"A" * length


def test_a_driver_that_cannot_tell_its_model_is_taken_for_wddm(monkeypatch):
    def missing(handle):
        raise nvml.Unavailable(nvml.pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)

    monkeypatch.setattr(nvml.pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(nvml.pynvml, "nvmlDeviceGetHandleByUUID", lambda uuid: None)
    monkeypatch.setattr(nvml.pynvml, "nvmlDeviceGetCurrentDriverModel", missing)
    monkeypatch.setattr(nvml, "sys", SimpleNamespace(platform="win32"))
    assert nvml.Sensors("GPU-0").processes() is None
