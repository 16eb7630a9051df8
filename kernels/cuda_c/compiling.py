"""Compiles a program's device code: with NVRTC, and if that fails and there is an nvcc, with that."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..errors import Note, WorkloadError
from ..ptx.parser import parse
from ..ptx.syntax import Module
from ..ptx.toolchain import ANY_ARCHITECTURE, TO_LINK, compile_with_nvrtc, nvrtc_name
from .device_code import DeviceCode
from .probe import PREFIX, TypeProbe
from .program import CProgram, SourceFile, alias, encoded

QUESTIONS = "the workload's names"  # In place of a file's name, in messages.
MOST_ATTEMPTS = 30
_ERROR = re.compile(r"^(.+)\((\d+)\): (?:catastrophic )?error", re.MULTILINE)


class CompiledModule(NamedTuple):
    module: Module
    notes: list[Note]
    compiler: str = ""  # With its version, if the source is in C++.


def compile_program(program: CProgram, probe: TypeProbe, architecture: int) -> CompiledModule:
    """It holds the kernels that the probe names, which then has its answers."""
    main = _main(program, probe.questions)
    code, notes, compiler = DeviceCode(program, probe.questions), [], nvrtc_name()
    try:
        ptx = _with_nvrtc(program, code, main, architecture).decode(errors="replace")
        if unknown := ", ".join(code.unknown_headers()):
            notes.append(
                Note(f"{program.name} was compiled without {unknown}. If it needs that, give `include`.")
            )
    except WorkloadError as error:
        if not (ptx := _with_nvcc(program, main, architecture)):
            missing = "".join(
                f"\n{name} was not found. If it is needed, give `include`." for name in code.unknown_headers()
            )
            raise WorkloadError(f"{_explained(program, str(error))}{missing}") from None
        compiler = "nvcc " + re.findall(r"(?m)^// Cuda compilation tools, release ([\d.]+)", ptx)[0]
    probe.read(module := parse(ptx, program.name))
    return CompiledModule(module, notes, compiler)


def compile_definitions(program: CProgram, definitions: str, architecture: int) -> Module:
    """Some functions that follow the program."""
    ptx = _with_definitions(program, definitions, architecture, "-rdc=true")
    return parse(ptx.decode(errors="replace"), program.name)


def compile_to_link(program: CProgram, definitions: str, architecture: int) -> bytes:
    """The same, as intermediate code for the linker."""
    return _with_definitions(program, definitions, architecture, TO_LINK)


def _with_definitions(program: CProgram, definitions: str, architecture: int, option: str) -> bytes:
    try:
        return _with_nvrtc(
            program, DeviceCode(program, definitions), _main(program, definitions), architecture, option
        )
    except WorkloadError as error:
        raise _explained(program, str(error)) from None


@cache
def size_of(program: CProgram, name: str) -> int:
    answer = (probe := TypeProbe()).type(name)
    compile_program(program, probe, ANY_ARCHITECTURE)
    return answer().nbytes


def _main(program: CProgram, after: str) -> str:
    return f'{TypeProbe.header()}{program.defines}#include "{alias(0)}"\n#line 1 "{QUESTIONS}"\n{after}'


def _with_nvrtc(program: CProgram, code: DeviceCode, main: str, architecture: int, *more: str) -> bytes:
    options, errors = ["--device-as-default-execution-space", *more, *program.options], []
    options += ["--device-int128"] if any("int128" in file.text for file in program.files) else []
    for _ in range(MOST_ATTEMPTS):
        try:
            return compile_with_nvrtc(
                code.prelude() + main, program.name, architecture, options, _headers(code.files())
            )
        except WorkloadError as error:
            errors.append(error)
            if not sum(code.give_up(file, int(line)) for file, line in _ERROR.findall(str(error))):
                break
    raise errors[0]


def _with_nvcc(program: CProgram, main: str, architecture: int) -> str:
    """Empty if it cannot."""
    if not (nvcc := shutil.which("nvcc")):
        return ""
    with tempfile.TemporaryDirectory(prefix="slicewise-nvcc-") as folder:
        for name, text in {"main.cu": main, **_headers(program.files)}.items():
            Path(folder, name).write_bytes(encoded(text))
        options = [
            "-ptx",
            f"-arch=compute_{architecture}",
            "-lineinfo",
            "--expt-relaxed-constexpr",
            "--extended-lambda",
        ]
        ended = subprocess.run([nvcc, *options, *program.options, "main.cu"], cwd=folder, capture_output=True)
        return "" if ended.returncode else Path(folder, "main.ptx").read_text("utf-8", "replace")


def _headers(files: Iterable[SourceFile]) -> dict[str, str]:
    return {alias(n): f'#line 1 "{name}"\n{text}\n' for n, (name, text) in enumerate(files)}


def _explained(program: CProgram, message: str) -> WorkloadError:
    """With only the errors, since warnings and the probe's own text would hide them."""
    head, *entries = re.split(
        r"\n(?=\S.*: (?:catastrophic |command-line )?(?:error|warning|remark))", message
    )
    errors = [entry.strip() for entry in entries if "error" in entry.partition("\n")[0]]
    own = [entry for entry in errors if not entry.startswith(QUESTIONS) and PREFIX not in entry]
    if own or not errors:
        hint = "\nGive the folder of its headers as `include`." if "open source file" in message else ""
        hint += (
            "\nMake the kernel that it launches another pass."
            if "device-side kernel launch" in message
            else ""
        )
        return WorkloadError("\n".join([head, *own[:10]]) + hint)
    cause = errors[0].partition("\n")[0].partition("error: ")[2]
    kernels = re.findall(
        r"__global__[^;{]*?(\w+)\s*\([^()]*\)\s*\{", "\n".join(file.text for file in program.files)
    )
    listed = (
        f" Its kernels are: {', '.join(dict.fromkeys(kernels))}." if kernels and "member" not in cause else ""
    )
    return WorkloadError(f"{program.name} does not have what the workload names: {cause}.{listed}")
