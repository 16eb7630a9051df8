"""NVIDIA's compiler of CUDA C++, as the plain install has it. It needs no GPU."""

from collections.abc import Mapping, Sequence
from functools import cache

from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory

from ..errors import WorkloadError

ANY_ARCHITECTURE = 75  # The libraries of CUDA 12 and of CUDA 13 both compile for it.
TO_LINK = "-dlto"


def nvrtc_name() -> str:
    """With its version, as a store records it."""
    return "NVRTC {}.{}".format(*nvrtc.nvrtcVersion()[1:])


def compile_to_ptx(source: str, name: str, architecture: int, options: Sequence[str] = ()) -> str:
    """Device code in CUDA C++, with the lines of its source."""
    return compile_with_nvrtc(source, name, architecture, options, {}).decode(errors="replace")


def compile_with_nvrtc(
    source: str, name: str, architecture: int, options: Sequence[str], headers: Mapping[str, str]
) -> bytes:
    """PTX, or with the option `TO_LINK` the linker's intermediate code."""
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
