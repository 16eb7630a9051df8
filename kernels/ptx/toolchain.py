"""NVIDIA's compiler and assembler, as the plain install has them. Neither needs a GPU."""

import struct
from collections.abc import Sequence

from cuda.bindings import nvrtc
from cuda.core import Linker, LinkerOptions, ObjectCode
from cuda.pathfinder import find_nvidia_header_directory

from ..errors import WorkloadError


def compile_to_ptx(source: str, name: str, architecture: int, options: Sequence[str] = ()) -> str:
    """Device code in CUDA C++, with the lines of its source."""
    folders = filter(None, map(find_nvidia_header_directory, ("cudart", "cccl", "nvcc")))
    flags = [f"-arch=compute_{architecture}", "-lineinfo", *(f"-I{folder}" for folder in folders), *options]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), name.encode(), 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        size, get = (
            (nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            if status
            else (nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
        )
        get(program, found := bytearray(size(program)[1]))
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    if status:
        raise WorkloadError(f"{name} does not compile:\n{found[:-1].decode(errors='replace').strip()}")
    return found[:-1].decode()


def assemble(ptx: str, architecture: int) -> bytes:
    """A cubin."""
    linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=LinkerOptions(arch=f"sm_{architecture}"))
    return bytes(linker.link("cubin").code)


def machine_code(cubin: bytes) -> list[bytes]:
    """The instructions of each function, without the names and notes around them."""
    (table,), (size, count, names) = (
        struct.unpack_from("<Q", cubin, 0x28),
        struct.unpack_from("<HHH", cubin, 0x3A),
    )
    sections = [struct.unpack_from("<I20xQQ", cubin, table + number * size) for number in range(count)]
    return [
        cubin[at : at + length]
        for name, at, length in sections
        if cubin.startswith(b".text", sections[names][1] + name)
    ]
