"""Reads an executable and the user's own shared libraries."""

import os
import re
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from ....errors import WorkloadError
from ...process import harmless_environment

_RUNTIME = re.compile(r"libcudart\.so\.(\d+)")
_LISTED = re.compile(r"(?m)^\s*(\S+) => (?:(.+) \(0x\w+\)|not found)$")
# These import much that a program never reaches. NVIDIA's are refused by the symbols that others take from them.
_NOT_OWN = re.compile(
    r"lib(c|m|dl|rt|pthread|stdc\+\+|c\+\+\w*|gcc_s|g?omp|iomp5|gfortran|cu\w+|n(v|pp|ccl)\w*)\.so"
)
_SYSTEM = "/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"


class LinkedFile(NamedTuple):
    name: str
    imported: set[str]
    exported: set[str]
    device_code: bytes
    separate_code: bytes  # That of the files which were compiled with -rdc.
    has_static_runtime: bool


def runtime_version(executable: Path) -> int | None:
    """The major one, if it needs libcudart."""
    return next((int(found[1]) for name in _libraries(executable) if (found := _RUNTIME.match(name))), None)


def linked_files(executable: Path) -> tuple[list[LinkedFile], list[str]]:
    """Itself and its libraries, and the names of those that are missing."""
    files, libraries = [_read(executable)], _libraries(executable)
    for name, path in libraries.items():
        is_own = path and not _NOT_OWN.match(name)
        if is_own and (not path.startswith(_SYSTEM) or b"__cudaRegisterFatBinary" in Path(path).read_bytes()):
            files.append(_read(Path(path)))
    return files, [name for name, path in libraries.items() if not path and not _RUNTIME.match(name)]


def _libraries(executable: Path) -> dict[str, str]:
    """The path of each, or nothing if it is missing."""
    environment = harmless_environment(os.environ) | {"LC_ALL": "C"}
    listed = subprocess.run(["ldd", executable.absolute()], capture_output=True, env=environment)
    return dict(_LISTED.findall(os.fsdecode(listed.stdout)))


def _read(path: Path) -> LinkedFile:
    try:
        with path.open("rb") as file:
            if (elf := ELFFile(file)).get_machine_arch() == "x64":
                return _described(path.name, elf)
    except OSError as error:
        raise WorkloadError(f"{path} cannot be read: {error.strerror}.") from None
    except ELFError:
        pass
    raise WorkloadError(
        f"{path} is not an executable for Linux on x86-64. Name the one that nvcc made, or its source."
    )


def _described(name: str, elf: Any) -> LinkedFile:
    sections = {one.name: one for one in elf.iter_sections()}
    if ".dynsym" not in sections:
        raise WorkloadError(
            f"{name} is linked statically. Link it without -static, and with `-cudart shared`."
        )
    symbols = list(sections[".dynsym"].iter_symbols())
    imported = {one.name for one in symbols if one["st_shndx"] == "SHN_UNDEF"}
    device_code, separate_code, texts = (
        sections[key].data() if key in sections else b""
        for key in (".nv_fatbin", "__nv_relfatbin", ".rodata")
    )
    is_static = "__cudaRegisterFatBinary" not in imported and (
        device_code or b"cudaErrorCudartUnloading" in texts
    )
    is_static = bool(is_static) and not any(symbol.startswith("cuda") for symbol in imported)
    return LinkedFile(
        name, imported, {one.name for one in symbols} - imported, device_code, separate_code, is_static
    )
