"""NVIDIA's compiler of CUDA C++, as the plain install has it. It needs no GPU."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache

from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory, load_nvidia_dynamic_lib

from ..cache import cached, stamp
from ..errors import WorkloadError

ANY_ARCHITECTURE = 75  # The libraries of CUDA 12 and of CUDA 13 both compile for it.
TO_LINK = "-dlto"
_CLOCK = re.compile(r"__(DATE|TIME|TIMESTAMP)__")
_INCLUDED = re.compile(
    r"""(?:\#(?:\s|/\*.*?\*/)*include\w*|__has_include\w*\s*\()\s*(?:["<]([^">\n]+)[">])?"""
)


def nvrtc_name() -> str:
    """With its version, as a store records it."""
    return "NVRTC {}.{}".format(*nvrtc.nvrtcVersion()[1:])


def library_stamp(name: str) -> object:
    """For a key. Where two versions of CUDA are installed, the key needs the version that is in use as well."""
    file = load_nvidia_dynamic_lib(name).abs_path
    return file and stamp(file)


def nvrtc_key() -> tuple[object, ...]:
    return nvrtc_name(), library_stamp("nvrtc"), _header_folders()


def is_self_contained(texts: Iterable[str], given: Collection[str] = ()) -> bool:
    """Whether NVRTC would read only these, with the headers that are `given` and NVIDIA's, and not the clock."""
    whole = "\n".join(texts).replace("\\\n", "")
    others = set(_INCLUDED.findall(whole)).difference(given)
    # It looks in the working folder too. A name is empty where a macro gives it.
    return not _CLOCK.search(whole) and not any(
        ".." in name or os.access(name or ".", os.F_OK) for name in others
    )


def compile_to_ptx(source: str, name: str, architecture: int, options: Sequence[str] = ()) -> str:
    """Device code in CUDA C++, with the lines of its source."""
    return compile_with_nvrtc(source, name, architecture, options, {}).decode(errors="replace")


def compile_with_nvrtc(
    source: str, name: str, architecture: int, options: Sequence[str], headers: Mapping[str, str]
) -> bytes:
    """PTX, or with the option `TO_LINK` the linker's intermediate code."""
    given = source, name, architecture, options, headers
    is_known = is_self_contained([source, *options, *headers.values()], headers)
    return cached([nvrtc_key(), *given] if is_known else None, lambda: _run_nvrtc(*given))


def _run_nvrtc(
    source: str, name: str, architecture: int, options: Sequence[str], headers: Mapping[str, str]
) -> bytes:
    flags = [
        f"-arch=compute_{architecture}",
        "-lineinfo",
        *(f"-I{one}" for one in _header_folders()),
        *options,
    ]
    main, *texts = (text.encode(errors="surrogateescape") for text in (source, *headers.values()))
    _, program = nvrtc.nvrtcCreateProgram(
        main, name.encode(), len(texts), texts, [one.encode() for one in headers]
    )
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        output = "ProgramLog" if status else "LTOIR" if TO_LINK in options else "PTX"
        found = bytearray(getattr(nvrtc, f"nvrtcGet{output}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{output}")(program, found)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    if status:
        raise WorkloadError(f"{name} does not compile:\n{found[:-1].decode(errors='replace').strip()}")
    return bytes(found if output == "LTOIR" else found[:-1])


def curand_folder() -> str | None:
    return find_nvidia_header_directory("curand")


@cache
def _header_folders() -> list[str]:
    found = [find_nvidia_header_directory(name) for name in ("cudart", "cccl", "nvcc", "curand")]
    return list(dict.fromkeys(filter(None, found)))
