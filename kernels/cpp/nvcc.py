"""Compiles a whole program with the nvcc on the path."""

import locale
import re
import shutil
import subprocess

from ..cache import cached, stamp
from ..errors import WorkloadError
from ..ptx.toolchain import curand_folder
from ..scratch import scratch_folder, tool_environment
from .program import HAS_INCLUDE, MAIN, CProgram, SourceFile, by_alias, encoded, main_file

# nvcc reads some of the system's headers before the first line, and these macros are meant for them.
_FOR_HEADERS = re.compile(r"(?m)^#define (_\w+|NDEBUG|CUDA_\w+) (\w*)$")
# Preprocessed, this has all that the compiler will read, with the system's headers, and the versions of both compilers.
_KEY_FILE = "key.cu"
_KEY_TEXT = f"""#include "{MAIN}"
__CUDACC_VER_MAJOR__ __CUDACC_VER_MINOR__ __CUDACC_VER_BUILD__ __VERSION__ _MSC_FULL_VER
"""


def compile_with_nvcc(program: CProgram, after: str, architecture: int) -> str:
    """The PTX of the program, and `after` it some code of ours."""
    if not (nvcc := shutil.which("nvcc")):
        raise WorkloadError("It is not on the path.")
    options = [f"-arch=compute_{architecture}", "-lineinfo", "--expt-relaxed-constexpr", "--extended-lambda"]
    if not program.is_of_format_2:
        options += [f"-D{name}={value}" for name, value in _FOR_HEADERS.findall(program.defines)]
    if curand := curand_folder():  # A toolkit may lack it.
        options += ["-isystem", curand]
    command = [nvcc, *options, *program.options]
    with scratch_folder() as folder:
        files = {MAIN: main_file(program, after), _KEY_FILE: _KEY_TEXT, **by_alias(_files(program))}
        for name, text in files.items():
            (folder / name).write_bytes(encoded(text))

        def run(*arguments: str) -> subprocess.CompletedProcess[bytes]:
            try:
                return subprocess.run(
                    [*command, *arguments], cwd=folder, env=tool_environment(folder), capture_output=True
                )
            except OSError as error:
                raise WorkloadError(f"{nvcc} cannot be run: {error.strerror}.") from None

        def make() -> str:
            if (ended := run("-ptx", MAIN)).returncode:
                said = (ended.stdout + ended.stderr).decode(locale.getencoding(), "replace").splitlines()
                raise WorkloadError("\n".join([f"{program.name} does not compile:", *said]).strip())
            return (folder / MAIN).with_suffix(".ptx").read_text("utf-8", "replace")

        preprocessed = run("-E", _KEY_FILE)
        read = preprocessed.stdout.replace(folder.parent.name.encode(), b"")  # That name is random.
        return cached(None if preprocessed.returncode else [stamp(nvcc), command, files, read], make)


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
