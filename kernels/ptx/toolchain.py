"""NVIDIA's compiler and assembler, as the plain install has them. Neither needs a GPU."""

import re
import struct
from collections.abc import Mapping, Sequence
from functools import cache

from cuda.bindings import nvrtc
from cuda.core import Linker, LinkerOptions, ObjectCode
from cuda.pathfinder import find_nvidia_header_directory

from ..errors import WorkloadError

ANY_ARCHITECTURE = 75  # The libraries of CUDA 12 and of CUDA 13 both compile for it.
VOLTA = 70
TO_LINK = "-dlto"
_REGISTER_COUNT = re.compile(
    rb"\x04\x2f\x08\x00.{4}(.)\x00{3}", re.DOTALL
)  # The note that cuobjdump calls REGCOUNT.
_VERSION, _TARGET = re.compile(r"\.version (\d+)\.(\d+)"), re.compile(r"\.target sm_(\d+)\b")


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


@cache
def _header_folders() -> list[str]:
    found = [find_nvidia_header_directory(name) for name in ("cudart", "cccl", "nvcc", "curand")]
    return list(dict.fromkeys(filter(None, found)))


def assemble(ptx: str, architecture: int) -> bytes:
    """A cubin. PTX from a later compiler, or for a later card, serves if it uses nothing that is new in those."""
    ptx = _VERSION.sub(
        lambda found: ".version {}.{}".format(*min(_numbers(found), _latest_version())), ptx, 1
    )
    # Before Volta, barriers must have another form.
    ptx = _TARGET.sub(lambda found: f".target sm_{min(int(found[1]), max(architecture, VOLTA))}", ptx, 1)
    # A kernel's limit must hold for the functions that it calls too.
    limit = max(map(int, re.findall(r"\.maxnreg (\d+)", ptx)), default=None)
    options = LinkerOptions(arch=f"sm_{architecture}", max_register_count=limit)
    try:
        return bytes(Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin").code)
    except Exception as error:
        lines = [line for line in str(error).splitlines() if "error" in line.lower() or "fatal" in line]
        raise WorkloadError(
            f"The kernel does not assemble for sm_{architecture}: {' '.join(lines[:4])}"
        ) from None


@cache
def _latest_version() -> tuple[int, ...]:
    return _numbers(next(_VERSION.finditer(compile_to_ptx("", "empty.cu", ANY_ARCHITECTURE))))


def _numbers(found: re.Match[str]) -> tuple[int, ...]:
    return tuple(map(int, found.groups()))


def machine_code(cubin: bytes) -> list[bytes]:
    """The instructions of each function, without the names and notes around them."""
    return _sections(cubin, b".text")


def register_count(cubin: bytes) -> int:
    """The most that any of its functions uses."""
    counts = (count for notes in _sections(cubin, b".nv.info\0") for count in _REGISTER_COUNT.findall(notes))
    return max((count[0] for count in counts), default=255)


def _sections(cubin: bytes, prefix: bytes) -> list[bytes]:
    (table,), (size, count, names) = (
        struct.unpack_from("<Q", cubin, 0x28),
        struct.unpack_from("<HHH", cubin, 0x3A),
    )
    sections = [struct.unpack_from("<I20xQQ", cubin, table + number * size) for number in range(count)]
    return [
        cubin[at : at + length]
        for name, at, length in sections
        if cubin.startswith(prefix, sections[names][1] + name)
    ]
