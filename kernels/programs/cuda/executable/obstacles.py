"""Why an executable cannot run, as far as its files show. It needs no GPU."""

import re
from collections.abc import Iterator
from pathlib import Path

from ....errors import WorkloadError
from ....ptx.toolchain import ANY_ARCHITECTURE
from ...process import refused_symbols
from ..fatbin import fatbins_in, has_ptx, ptx_of_parts
from ..modules import PtxModule, readable
from .building import MAJOR_VERSIONS, PROVIDED, headers_of
from .linking import LinkedFile, linked_files, runtime_version

_OWN_STATE = "which keeps state on the GPU that cannot be saved"
_NOT_OFFERED = "which Slicewise does not offer"
# The first pattern that fits a symbol gives the end of the sentence.
_REFUSED = {
    r"(cublas|cufft|curand|cusparse|cusolver|cudnn|cutensor|cudss|nccl|npp[is]?|nvjpeg|cufile|cuFile|cupti)[A-Z_]\w*": (
        f"in a library of NVIDIA's, {_OWN_STATE}. Use kernels of your own, Thrust, CUB or curand_kernel.h."
    ),
    r"cu[A-Z]\w+|nvrtc[A-Z]\w+": f"in the driver API or NVRTC, {_OWN_STATE}. Use the runtime API, and nvcc.",
    r"cudaGraphics\w+|cudaGL\w+|cuda\w*(External|Ipc)\w+": (
        f"for sharing with other software, {_NOT_OFFERED}. Use cudaMemcpy."
    ),
    r"cudaGraph\w+|cuda\w+Capture\w*": f"for graphs, {_NOT_OFFERED}. Launch the kernels one by one.",
    r"cuda\w*(Texture|Surface|Array|ChannelDesc)\w*": f"for textures and arrays, {_NOT_OFFERED}. Use plain memory.",
    r"(__)?cuda[A-Z]\w+": f"of the CUDA runtime, {_NOT_OFFERED}. Do without, or run the kernel as a `KernelPass`.",
}


def obstacles(executable: Path, capability: tuple[int, int] | None, thorough: bool = False) -> list[str]:
    """Each is a sentence with its remedy. If `thorough`, it reads each kernel too, which may take a minute."""
    try:
        files, missing = linked_files(executable)
    except WorkloadError as error:
        return [str(error)]
    found = [
        f"{executable.name} needs {name}, which was not found. Add its folder to LD_LIBRARY_PATH."
        for name in missing
    ]
    major = runtime_version(executable) or MAJOR_VERSIONS[0]
    if major not in MAJOR_VERSIONS:
        return [*found, f"{executable.name} is built for CUDA {major}. Build it with CUDA 12 or 13."]
    try:
        headers_of(major)
    except WorkloadError as error:
        found.append(str(error))
    architecture = capability and 10 * capability[0] + capability[1]
    own = set().union(*(file.exported for file in files))
    for file in files:
        found += _of_symbols(file, file.imported - own)
        found += _of_kernels(file, architecture, thorough)
    return list(dict.fromkeys(found))


def _of_symbols(file: LinkedFile, imported: set[str]) -> Iterator[str]:
    if file.has_static_runtime:  # What it imports is then mostly for that runtime.
        yield f"{file.name} is linked to the static CUDA runtime. Build it with `-cudart shared`."
    groups: dict[str, list[str]] = {}
    for name in sorted(imported - PROVIDED):
        if ending := next((text for pattern, text in _REFUSED.items() if re.fullmatch(pattern, name)), None):
            groups.setdefault(ending, []).append(name)
    for name, what in {} if file.has_static_runtime else refused_symbols(imported).items():
        groups.setdefault(
            f"and so {what}, which cannot be resumed. Take that out of the program.", []
        ).append(name)
    for ending, names in groups.items():
        more = f" and {len(names) - 4} more" if len(names) > 4 else ""
        yield f"{file.name} calls {', '.join(names[:4])}{more}, {ending}"


def _of_kernels(file: LinkedFile, architecture: int | None, thorough: bool) -> Iterator[str]:
    modules = [[fatbin] for fatbin in fatbins_in(file.device_code)]
    if file.separate_code:  # What was linked from those is among the others, and has no PTX.
        modules = [[*fatbins_in(file.separate_code)], *(one for one in modules if has_ptx(*one))]
    for fatbins in modules:
        try:
            parts = ptx_of_parts(fatbins, architecture)
        except WorkloadError as error:
            yield f"{file.name} {error}"
            continue
        if thorough and any(parts):
            yield from _of_module(file.name, PtxModule(parts, architecture or ANY_ARCHITECTURE))


def _of_module(file: str, module: PtxModule) -> Iterator[str]:
    try:
        names = module.contents.kernels
    except WorkloadError as error:
        yield f"In {file}: {error}"
        return
    for name in names:
        try:
            module.check(name)
        except WorkloadError as error:
            yield f"In {readable(name)}: {error}"
