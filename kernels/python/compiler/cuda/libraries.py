"""Which of NVIDIA's compiler libraries suit a card and its driver.

CUDA 12's come with Slicewise, and PyTorch or CuPy may bring some of CUDA 13's beside them. NVIDIA's loader takes
the newest of each library, which mixes the two, and CUDA 13 supports neither Pascal nor a driver before 580.
"""

import ctypes
import re
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata

Version = tuple[int, int]

WHEELS = {
    12: {
        "nvvm": "nvidia-cuda-nvcc-cu12",
        "nvJitLink": "nvidia-nvjitlink-cu12",
        "nvrtc": "nvidia-cuda-nvrtc-cu12",
    },
    13: {"nvvm": "nvidia-nvvm", "nvJitLink": "nvidia-nvjitlink", "nvrtc": "nvidia-cuda-nvrtc"},
}
DRIVERS = {12: 525, 13: 580}  # The first for each CUDA.
OLDEST_CARD_OF_13 = (7, 5)
# The first CUDA for each card that 12.0 does not know. Any later card needs CUDA 13.
FIRST_CUDA = {
    (8, 8): (13, 0),
    (10, 0): (12, 8),
    (10, 1): (12, 8),
    (10, 3): (12, 9),
    (12, 0): (12, 8),
    (12, 1): (12, 9),
}

_preferred = threading.Event()


class Misfit(Exception):
    """The libraries, the driver and the card do not fit each other. The message has the remedy."""


def installed() -> dict[str, Version]:
    """The versions of those `WHEELS` that are here."""
    found = {}
    for wheel in (wheel for wheels in WHEELS.values() for wheel in wheels.values()):
        with suppress(metadata.PackageNotFoundError):
            major, minor = metadata.version(wheel).split(".")[:2]
            found[wheel] = int(major), int(minor)
    return found


def choose(capability: Version, driver: int, versions: Mapping[str, Version]) -> int:
    """The newest CUDA that is whole, and fits. `driver` is the newest CUDA that the driver supports, such as 13."""
    needed = FIRST_CUDA.get(capability, (12, 0) if capability <= (9, 0) else (13, 0))
    suitable = [12] if needed[0] == 12 else []
    suitable += [13] if capability >= OLDEST_CARD_OF_13 and driver >= 13 else []
    card = "compute capability {}.{}".format(*capability)
    if not suitable:
        command = _pip(*WHEELS[13].values())
        raise Misfit(
            f"{card} needs CUDA 13. Install NVIDIA's driver {DRIVERS[13]} or later, and run: {command}"
        )
    problems = {major: _problem(major, needed, card, versions) for major in suitable}
    if fitting := [major for major, problem in problems.items() if not problem]:
        return max(fitting)
    raise Misfit(problems[suitable[0]])


def _problem(major: int, needed: Version, card: str, versions: Mapping[str, Version]) -> str:
    wheels = WHEELS[major]
    if missing := [wheel for wheel in wheels.values() if wheel not in versions]:
        return f"{card} needs the libraries of CUDA {major} here, and some are missing. Run: {_pip(*missing)}"
    if min(versions[wheel] for wheel in wheels.values()) < needed:
        upgrade = _pip("--upgrade", *wheels.values())
        return "{} needs CUDA {}.{}, and the libraries are older. Run: {}".format(card, *needed, upgrade)
    if (linker := versions[wheels["nvJitLink"]]) < versions[wheels["nvvm"]]:
        # PyTorch pins the linker, so it is the compiler that gives way.
        command = _pip("{}=={}.{}.*".format(wheels["nvvm"], *linker))
        return (
            f"{wheels['nvJitLink']} is older than {wheels['nvvm']}, and cannot link its code. Run: {command}"
        )
    return ""


def _pip(*arguments: str) -> str:
    words = [sys.executable, "-m", "pip", "install", *arguments]
    return " ".join(f'"{word}"' if re.search(r"[ *<]", word) else word for word in words)


def doubt_about_bindings(driver: int) -> str:
    if int(metadata.version("cuda-bindings").partition(".")[0]) <= driver:
        return ""
    return (
        f"cuda-bindings is for a later CUDA than the driver's {driver}, which NVIDIA does not support. If the GPU "
        f"fails, install driver {DRIVERS[13]} or later, or run: {_pip(f'cuda-bindings<{driver + 1}')}"
    )


def require(capability: Version, driver: int) -> None:
    """Raises `Misfit`. With no whole set of wheels, this asks the toolkit that conda or the system may have."""
    versions = installed()
    if not any(versions.keys() >= set(wheels.values()) for wheels in WHEELS.values()):
        from cuda.bindings import nvrtc
        from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

        with suppress(DynamicLibNotFoundError):
            for name in WHEELS[12]:
                load_nvidia_dynamic_lib(name)
            _, major, minor = nvrtc.nvrtcVersion()
            versions = dict.fromkeys(WHEELS[min(max(major, 12), 13)].values(), (major, minor))
    choose(capability, driver, versions)


def prefer(capability: Version, driver: int = max(WHEELS)) -> None:
    """Have this process compile with the libraries that `choose` gives. Only the first call counts."""
    if _preferred.is_set():
        return
    _preferred.set()
    versions = installed()
    if not versions.keys() & WHEELS[13].values():
        return
    with suppress(Misfit):  # Finding the devices reports it.
        if choose(capability, driver, versions) == 12:
            _bind_cuda_12(versions)


def _bind_cuda_12(versions: Mapping[str, Version]) -> None:
    """The loader keeps to a library that is loaded already, and cuda.bindings to the one that it first calls."""
    from cuda.bindings import nvjitlink, nvrtc, nvvm
    from cuda.pathfinder import load_nvidia_dynamic_lib

    for name, wheel in WHEELS[12].items():
        _load(name, wheel)
    nvvm.version()
    nvjitlink.version()
    nvrtc.nvrtcVersion()
    # CuPy asks the same loader for these two, and must still get its own.
    for name in ("nvJitLink", "nvrtc"):
        if WHEELS[13][name] in versions:
            _load(name, WHEELS[13][name])
    load_nvidia_dynamic_lib.cache_clear()


def _load(name: str, wheel: str) -> None:
    library = re.compile(rf"(lib)?{name}[\d_]*\.(dll|so[.\d]*)")
    for file in metadata.files(wheel) or ():
        if library.fullmatch(file.name):
            ctypes.CDLL(str(file.locate()))
