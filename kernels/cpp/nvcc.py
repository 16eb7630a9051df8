"""Compiles a whole program with the nvcc on the path."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from ..errors import WorkloadError
from ..ptx.toolchain import curand_folder
from .program import HAS_INCLUDE, MAIN, CProgram, SourceFile, by_alias, encoded, main_file

# nvcc reads some of the system's headers before the first line, and these macros are meant for them.
_FOR_HEADERS = re.compile(r"(?m)^#define (_\w+|NDEBUG|CUDA_\w+) (\w*)$")


def compile_with_nvcc(program: CProgram, after: str, architecture: int) -> str:
    """The PTX of the program, and `after` it some code of ours."""
    if not (nvcc := shutil.which("nvcc")):
        raise WorkloadError("It is not on the path.")
    options = [
        "-ptx",
        f"-arch=compute_{architecture}",
        "-lineinfo",
        "--expt-relaxed-constexpr",
        "--extended-lambda",
    ]
    if not program.is_of_format_2:
        options += [f"-D{name}={value}" for name, value in _FOR_HEADERS.findall(program.defines)]
    options += ["-isystem", folder] if (folder := curand_folder()) else []  # A toolkit may lack it.
    with tempfile.TemporaryDirectory(prefix="slicewise-nvcc-") as folder:
        for name, text in {MAIN: main_file(program, after), **by_alias(_files(program))}.items():
            Path(folder, name).write_bytes(encoded(text))
        command = [nvcc, *options, *program.options, MAIN]
        try:
            ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise WorkloadError(f"{nvcc} cannot be run: {error.strerror}.") from None
        if ended.returncode:
            raise WorkloadError(f"{program.name} does not compile:\n{ended.stdout}{ended.stderr}".strip())
        return Path(folder, MAIN).with_suffix(".ptx").read_text("utf-8", "replace")


def _files(program: CProgram) -> list[SourceFile]:
    """They lie in another folder and under other names, where `__has_include` would not find them."""
    present = () if program.is_of_format_2 else program.present
    return [
        SourceFile(name, HAS_INCLUDE.sub(lambda test: "1" if test[1] in present else test[0], text))
        for name, text in program.files
    ]


def nvcc_name(ptx: str) -> str:
    """With the version that wrote this, as a store records it."""
    return " ".join(["nvcc", *re.findall(r"(?m)^// Cuda compilation tools, release ([\d.]+)", ptx)[:1]])
