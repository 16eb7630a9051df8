"""Compiles the library that stands in for libcudart."""

import re
import shutil
from importlib import metadata
from pathlib import Path

from cuda.pathfinder import find_nvidia_binary_utility, find_nvidia_header_directory

from ....errors import WorkloadError
from ....scratch import scratch_folder
from ...process import Runtime, build_runtime
from ..calls import HANDLERS
from .linking import runtime_version

NATIVE = Path(__file__).parents[1] / "native"
MAJOR_VERSIONS = 12, 13
# With each, whether stream 0 is the thread's own.
_SUFFIXES = {"": 0, "_v2": 0, "_ptsz": 1, "_ptds": 1, "_v2_ptsz": 1}
_FORWARDED = {
    name + suffix: (name, own) for name in HANDLERS if "cuda" in name for suffix, own in _SUFFIXES.items()
}
_IN_C = """
    cudaPeekAtLastError cudaGetLastError cudaGetErrorName cudaGetErrorString cudaGetDevice cudaSetDevice
    cudaDeviceGetAttribute cudaGetDeviceProperties cudaGetDeviceProperties_v2 cudaLaunchHostFunc cudaLaunchHostFunc_ptsz
    cudaStreamAddCallback cudaStreamAddCallback_ptsz cudaLaunchKernel cudaLaunchKernel_ptsz cudaLaunchKernelExC
    cudaLaunchKernelExC_ptsz __cudaLaunchKernel __cudaLaunchKernel_ptsz __cudaGetKernel __cudaInitModule
    __cudaPushCallConfiguration __cudaPopCallConfiguration __cudaRegisterFatBinary __cudaRegisterFatBinaryEnd
    __cudaUnregisterFatBinary cudaLaunchCooperativeKernel cudaLaunchCooperativeKernel_ptsz
"""
PROVIDED = frozenset((*_FORWARDED, *_IN_C.split()))


def runtime_for(executable: Path) -> Runtime:
    """For the version of libcudart that it, or one of its libraries, is linked to."""
    major = runtime_version(executable) or MAJOR_VERSIONS[0]
    version, folders = headers_of(major)
    parts = [f"#define RUNTIME_VERSION {version}", *(file.read_text() for file in sorted(NATIVE.glob("*.c")))]
    parts += [f"FORWARD({symbol}, {name}, {own})" for symbol, (name, own) in _FORWARDED.items()]
    with scratch_folder() as folder:
        source = folder / "cudart.c"
        source.write_text("\n".join([*parts, ""]))
        return build_runtime([source], f"libcudart.so.{major}", ["cuda*", "__cuda*"], [NATIVE, *folders])


def headers_of(major: int) -> tuple[int, list[Path]]:
    """Their version, such as 12090, and their folders."""
    found = [find_nvidia_header_directory(name) for name in ("cudart", "nvcc")]
    for wheel in metadata.distributions(name="nvidia-cuda-runtime"):
        found.append(str(wheel.locate_file(f"nvidia/cu{major}/include")))
    toolkits = sorted(Path("/usr/local").glob(f"cuda-{major}*"))
    toolkits += [
        Path(nvcc).parents[1] for nvcc in (find_nvidia_binary_utility("nvcc"), shutil.which("nvcc")) if nvcc
    ]
    folders = [Path(one) for one in found if one]
    folders += [toolkit / one for toolkit in toolkits for one in ("include", "targets/x86_64-linux/include")]
    # The wheels of CUDA 12 keep the compiler's own headers apart.
    compilers = [folder for folder in folders if (folder / "crt/host_defines.h").is_file()]
    for folder in folders:
        header = folder / "cuda_runtime_api.h"
        version = header.is_file() and re.search(rb"#define CUDART_VERSION +(\d+)", header.read_bytes())
        if version and int(version[1]) // 1000 == major and compilers:
            return int(version[1]), list(dict.fromkeys([folder, compilers[0]]))
    raise WorkloadError(
        f"The program is built for CUDA {major}, whose headers are not here. Run: pip install 'slicewise[cu{major}]'"
    )
