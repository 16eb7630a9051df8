"""The key under which the cache keeps what Numba compiles."""

from pathlib import Path

from ...introspection.dispatcher_internals import numba_settings
from ...introspection.exact import exact_key

Capability = tuple[int, int]

_SETTINGS = Path(".numba_config.yaml")  # Numba reads it from the working folder.


def key_of(card: Capability | None, *roots: object) -> list[object] | None:
    """Of the code that is compiled from `roots` for a card, or else for the CPU. None if it cannot be cached."""
    device = _gpu(card) if card else _cpu()
    code = exact_key(*roots)
    return code and [device, code, numba_settings(), _SETTINGS.is_file() and _SETTINGS.read_bytes()]


def _cpu() -> tuple[object, ...]:
    """Machines of a cluster may share the cache."""
    from llvmlite import binding

    features = sorted(binding.get_host_cpu_features().items())
    return binding.get_process_triple(), binding.get_host_cpu_name(), features


def _gpu(card: Capability) -> tuple[object, ...]:
    from cuda.bindings import nvvm

    from ...ptx.assembler import assembler_key
    from ...ptx.toolchain import library_stamp, nvrtc_key

    return card, nvvm.version(), *map(library_stamp, ("nvvm", "nvJitLink")), nvrtc_key(), assembler_key()
