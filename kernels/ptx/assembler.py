"""From PTX to machine code, with NVIDIA's `ptxas`.

The linker would take PTX too, but makes each division a call that costs registers, and may round otherwise than nvcc.
"""

import re
import shutil
import subprocess
from contextlib import suppress
from functools import cache, lru_cache
from importlib import metadata

from cuda.bindings import nvjitlink
from cuda.pathfinder import find_nvidia_binary_utility

from ..cache import cached, stamp
from ..errors import WorkloadError
from ..scratch import scratch_folder

VOLTA = 70
WHEEL = "nvidia-cuda-nvcc-cu12"
_VERSION, _TARGET = re.compile(r"\.version (\d+)\.(\d+)"), re.compile(r"\.target sm_(\d+)\b")


def assemble(ptx: str, architecture: int, *options: str) -> bytes:
    """A cubin. PTX from a later compiler, or for a later card, serves if it uses nothing that is new in those."""
    return _assembled(ptx, architecture, *options)[0]


def assemble_with_lines(ptx: str, architecture: int, *options: str) -> bytes:
    """The same machine code, with a table of the lines that `.loc` gives."""
    return _assembled(ptx, architecture, "-lineinfo", *options)[0]


def spilled_bytes(ptx: str, kernel: str, architecture: int) -> int:
    """How much it and its functions load from memory for want of registers, counting each instruction once."""
    reports = _assembled(ptx, architecture)[1].split("Compiling entry function ")
    own = "".join(one for one in reports if one.startswith(f"'{kernel}'"))
    return sum(map(int, re.findall(r"(\d+) bytes spill loads", own)))


def validate(ptx: str, architecture: int) -> None:
    """Raises as `assemble` does, unless the code only needs too much shared memory. It is far quicker."""
    _assembled(ptx, architecture, target="compute")


def assembler_key() -> tuple[object, ...]:
    """All that decides which assembler is run."""
    return nvjitlink.version(), *map(stamp, _programs())


@lru_cache(4)
def _assembled(ptx: str, architecture: int, *options: str, target: str = "sm") -> tuple[bytes, str]:
    """With the assembler's messages. For the target `compute`, it makes no machine code."""
    how = ptx, architecture, (f"-arch={target}_{architecture}", *options)
    return cached([assembler_key(), *how], lambda: _assemble(*how))


def _assemble(ptx: str, architecture: int, options: tuple[str, ...]) -> tuple[bytes, str]:
    ptx = _VERSION.sub(
        lambda found: ".version {}.{}".format(*min(_numbers(found), _latest_version())), ptx, 1
    )
    # Before Volta, barriers must have another form.
    ptx = _TARGET.sub(lambda found: f".target sm_{min(int(found[1]), max(architecture, VOLTA))}", ptx, 1)
    cubin, messages = _run(ptx, "--verbose", *options)
    if cubin is None:
        lines = [line for line in messages.splitlines() if "error" in line.lower() or "fatal" in line]
        raise WorkloadError(f"The kernel does not assemble for sm_{architecture}: {' '.join(lines[:4])}")
    return cubin, messages


def _run(ptx: str, *options: str) -> tuple[bytes | None, str]:
    with scratch_folder() as folder:
        (folder / "kernel.ptx").write_bytes(ptx.encode())
        (cubin := folder / "kernel.cubin").touch()
        command = [_program(), *options, "kernel.ptx", "-o", cubin.name]
        ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        return None if ended.returncode else cubin.read_bytes(), ended.stderr + ended.stdout


@cache
def _programs() -> list[str]:
    found = [find_nvidia_binary_utility("ptxas"), shutil.which("ptxas")]
    with suppress(metadata.PackageNotFoundError):
        found += [str(file.locate()) for file in metadata.files(WHEEL) or () if file.stem == "ptxas"]
    return list(dict.fromkeys(filter(None, found)))


@cache
def _program() -> str:
    """Of those that are here, the nearest in version to the linker, which was chosen to suit the card."""
    major, minor = nvjitlink.version()

    def distance(program: str) -> tuple[int, int]:
        said = subprocess.run([program, "--version"], capture_output=True, text=True, errors="replace").stdout
        release = _numbers(re.search(r"release (\d+)\.(\d+)", said))
        return abs(release[0] - major), abs(release[1] - minor)

    if not _programs():
        raise WorkloadError(f"NVIDIA's assembler, ptxas, is missing. Run: pip install {WHEEL}")
    return min(_programs(), key=distance)


@cache
def _latest_version() -> tuple[int, int]:
    return _numbers(re.search(r"current version is '(\d+)\.(\d+)'", _run(".version 99.0")[1]))


def _numbers(found: re.Match[str] | None) -> tuple[int, int]:
    assert found
    return int(found[1]), int(found[2])
