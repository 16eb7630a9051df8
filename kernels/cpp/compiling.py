"""Compiles a program: whole with nvcc, or where that cannot be done, its device code with NVRTC."""

import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from ..cache import cached
from ..errors import Note, WorkloadError
from ..ptx.parser import parse
from ..ptx.syntax import Module
from ..ptx.toolchain import ANY_ARCHITECTURE, TO_LINK, nvrtc_name
from .format_2.compiling import compile_as_released
from .nvcc import compile_with_nvcc, nvcc_name
from .nvrtc import compile_device_code
from .probe import PREFIX, TypeProbe
from .program import QUESTIONS, CProgram
from .reached import is_same_code, reached
from .tokens import tokens

MOST_ERRORS = 5
_ERROR = r": (?:catastrophic |command-line |fatal )?error"
_GET_NVCC = (
    "Without nvcc, only device code and plain host code can be compiled. For any other, install NVIDIA's CUDA Toolkit "
    + (
        "and Visual Studio's C++ tools, and use their x64 command prompt"
        if sys.platform == "win32"
        else "and g++"
    )
    + ", so that nvcc is on the path. A card before compute capability 7.5 needs CUDA 12. Or move the device code to a "
    "file of its own."
)
_ONLY_NVRTC = (
    "NVRTC compiles a CFunction, and takes only plain host code. Move the function to a file of its own."
)
_HINTS = {
    "open source file|No such file": "Give the folder of its headers as `include`.",
    "device-side kernel launch|requires separate compilation": "Make the kernel that it launches another pass.",
}
_OF_PYCUDA = (
    'Only PyCUDA puts a source within extern "C" { }. Remove the } that closes it, and the last extern "C" {.'
)
# With these, the host's compiler would read the source otherwise.
_CHANGES_MEANING = re.compile(
    r"(?:^|[\s,=\"'])([-/](?:[DUIJ]|Zp|include|f(?:un)?signed|fshort|fpack)[^\s,]*)"
)


class CompiledModule(NamedTuple):
    module: Module
    notes: list[Note]
    compiler: str = ""  # With its version, if the source is in C++.


def compile_program(program: CProgram, probe: TypeProbe, architecture: int) -> CompiledModule:
    """It holds the kernels that the probe names, which then has its answers."""
    ptx, compiler = _ptx(program, probe.questions, architecture)
    is_whole = program.is_of_format_2  # Its variables keep their addresses only if all of them stay.
    has_doubts = is_whole and "NVRTC" in compiler
    notes = _doubts(program, ptx, PREFIX, probe.questions, architecture) if has_doubts else []
    module = cached(
        [ptx, program.name, is_whole], lambda: parse(ptx if is_whole else reached(ptx), program.name)
    )
    probe.read(module)
    return CompiledModule(module, notes, compiler)


@cache
def size_of(program: CProgram, name: str) -> int:
    """Every process that binds the workload asks this. NVRTC gives nvcc's answer or none, and is far quicker."""
    probe = TypeProbe()
    answer = probe.type(name)
    try:
        ask_nvrtc(program, probe, ANY_ARCHITECTURE)
    except WorkloadError:
        compile_program(program, probe, ANY_ARCHITECTURE)
    return answer().nbytes


def ask_nvrtc(program: CProgram, probe: TypeProbe, architecture: int) -> None:
    """Gives the probe its answers."""
    probe.read(parse(reached(_to_call(program, probe.questions, architecture).decode(errors="replace"))))


def compile_definitions(
    program: CProgram, definitions: str, architecture: int, symbol: str
) -> CompiledModule:
    """A function that follows the program, with all that it calls."""
    how = definitions, architecture, ["-rdc=true"]
    ptx = _to_call(program, *how).decode(errors="replace")
    notes = _doubts(program, ptx, symbol, *how) if program.is_of_format_2 else []
    return CompiledModule(parse(reached(ptx, symbol), program.name), notes, nvrtc_name())


def compile_to_link(program: CProgram, definitions: str, architecture: int) -> bytes:
    """Some such functions, as intermediate code for the linker."""
    return _to_call(program, definitions, architecture, [TO_LINK])


def _to_call(program: CProgram, after: str, architecture: int, more: Sequence[str] = ()) -> bytes:
    """The linker takes the intermediate code of its own version only, and nvcc may be of any."""
    try:
        return _nvrtc(program)(program, after, architecture, more)
    except WorkloadError as error:
        raise _explained(program, {"NVRTC": str(error)}, _ONLY_NVRTC) from None


def _nvrtc(program: CProgram) -> Callable[..., bytes]:
    if program.is_of_format_2:
        return compile_as_released
    if found := _CHANGES_MEANING.search(" ".join(program.host_options)):
        raise WorkloadError(
            f"-Xcompiler is not passed on, so {found[1]} would be lost. Use `defines` or `include`."
        )
    return compile_device_code


def _ptx(program: CProgram, after: str, architecture: int) -> tuple[str, str]:
    """With the name of the compiler that made it."""
    with_nvrtc, errors = _nvrtc(program), {}
    for compiler in ("NVRTC", "nvcc") if program.is_of_format_2 else ("nvcc", "NVRTC"):
        try:
            if compiler == "NVRTC":
                return with_nvrtc(program, after, architecture).decode(errors="replace"), nvrtc_name()
            ptx = compile_with_nvcc(program, after, architecture)
            return ptx, nvcc_name(ptx)
        except WorkloadError as error:
            errors[compiler] = str(error)
            if compiler == "nvcc" and "static assertion failed" in errors[compiler]:
                break  # NVRTC could pass it only by meaning something else.
    # Without an error in the source, nvcc is missing, lacks a host compiler or does not know the card.
    raise _explained(program, errors, "" if _errors(errors["nvcc"]) else _GET_NVCC)


def _doubts(program: CProgram, ptx: str, root: str, *how: Any) -> list[Note]:
    """Unless the PTX from format 2's reading is shown to be right."""
    with suppress(WorkloadError):
        if is_same_code(ptx, compile_device_code(program, *how).decode(errors="replace"), root):
            return []
    return [
        Note(
            f"The Slicewise that began this campaign may have read {program.name} otherwise than nvcc does, and the "
            "campaign keeps to that reading. Compare some of its results with those of a new store."
        )
    ]


def _errors(message: str) -> list[str]:
    """Without the warnings, which would hide them."""
    message = re.split(r"\n+(?:\d+ .* detected in|compilation terminated)", message)[0]
    _, *entries = re.split(rf"\n(?=\S.*(?:{_ERROR}|: warning|: remark))", message)
    return [entry.strip() for entry in entries if re.search(_ERROR, entry.partition("\n")[0])]


def _explained(program: CProgram, messages: dict[str, str], remedy: str) -> WorkloadError:
    """`messages` has what each compiler said."""
    said, own = {}, []
    for compiler, message in messages.items():
        errors = [one for one in _errors(message) if not one.startswith(QUESTIONS) and PREFIX not in one]
        if _errors(message) and not errors:
            return _not_found(program, _errors(message)[0].partition("\n")[0].partition("error: ")[2])
        said[compiler] = "\n".join(errors[:MOST_ERRORS]) or message.rpartition("does not compile:\n")[2]
        own = own or [one for one in errors if one.startswith(tuple(file.name for file in program.files))]
    if len(set(said.values())) == 1:
        said = {" and ".join(messages): said.popitem()[1]}
    lines = [f"{program.name} does not compile.", *(f"With {name}: {text}" for name, text in said.items())]
    lines += [hint for sign, hint in _HINTS.items() if any(re.search(sign, one) for one in own)]
    braces = [one.text for one in tokens(program.files[0].text) if one.text in ("{", "}")]
    return WorkloadError("\n".join([*lines, _OF_PYCUDA if braces[:1] == ["}"] else remedy]).strip())


def _not_found(program: CProgram, cause: str) -> WorkloadError:
    kernels = re.findall(
        r"__global__[^;{]*?(\w+)\s*\([^()]*\)\s*\{", "\n".join(file.text for file in program.files)
    )
    listed = (
        f" Its kernels are: {', '.join(dict.fromkeys(kernels))}." if kernels and "member" not in cause else ""
    )
    return WorkloadError(f"{program.name} does not have what the workload names: {cause}.{listed}")
