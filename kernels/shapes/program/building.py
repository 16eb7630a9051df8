"""From a program's files to an executable, and to the command that starts it."""

import locale
import os
import re
import shutil
import subprocess
from pathlib import Path

from ...cache import cached, stamp
from ...errors import WorkloadError
from ...programs import cuda
from ...programs.process import Command, harmless_environment
from ...scratch import scratch_folder, tool_environment
from .bound import SOURCES, BoundProgram

Capability = tuple[int, int]

ANY_CARD = (7, 5)
_CHOOSES_A_CARD = re.compile(r"-arch|-gencode|--gpu-architecture|--generate-code")
_NAMES_A_LIBRARY = re.compile(r"-l(?!(m|pthread|gomp|rt|dl)$)|-L|--library|-Xlinker|--linker-options")
_USES_OPENMP = re.compile(r"(?m)^\s*#\s*(pragma\s+omp\b|include\s*[<\"]omp\.h)")


def obstacles_of(bound: BoundProgram, capability: Capability | None, thorough: bool) -> list[str]:
    with scratch_folder() as folder:
        return cuda.obstacles(executable_of(bound, capability, folder), capability, thorough)


def command_of(bound: BoundProgram, capability: Capability | None, place: Path, is_terminal: bool) -> Command:
    """An executable that must be built is put in the folder `place`."""
    if not bound.folder.is_dir():
        raise WorkloadError(f"The program is to run in {bound.folder}, which is no folder.")
    executable = executable_of(bound, capability, place)
    # Its checkpoints hold all that it is given, so it gets only the variables that it could ask for.
    code = executable.read_bytes()
    wanted = {
        name: value
        for name, value in os.environ.items()
        if name in bound.environment or (b"getenv\0" in code and os.fsencode(name) + b"\0" in code)
    }
    environment = harmless_environment(os.environ) | wanted
    stdin = Path(bound.p.stdin).expanduser() if bound.p.stdin else None
    withheld = sorted(os.environ.keys() - environment.keys())
    # It must not take the store for its own folder: its data is not there, and what it wrote there would be deleted.
    name = bound.files[0]
    return Command(
        executable,
        bound.words,
        bound.folder,
        environment,
        is_terminal,
        stdin,
        name,
        withheld,
        bound.environment,
    )


def executable_of(bound: BoundProgram, capability: Capability | None, place: Path) -> Path:
    if bound.saved_code:
        raise WorkloadError(
            f"{bound.files[0].name} has changed or is gone, and no checkpoint holds the program as it was. Restore "
            "it, or name a new store."
        )
    if not bound.sources:
        return bound.files[0]
    executable = place / bound.files[0].stem
    place.mkdir(0o700, parents=True, exist_ok=True)
    executable.unlink(missing_ok=True)
    executable.write_bytes(_built(bound, capability or ANY_CARD))
    executable.chmod(0o700)
    return executable


def _built(bound: BoundProgram, capability: Capability) -> bytes:
    if not (nvcc := shutil.which("nvcc")):
        raise WorkloadError(
            f"Building {bound.files[0].name} needs nvcc, which is not on the path. Install the CUDA toolkit, or name "
            "an executable that was built with -cudart shared."
        )
    command = [nvcc, *_options(bound, capability)]

    def run(*arguments: str | Path) -> bytes:
        with scratch_folder() as folder:
            ended = subprocess.run(
                [*command, *arguments],
                cwd=bound.declared_in,
                env=tool_environment(folder),
                capture_output=True,
            )
        if ended.returncode:
            said = ended.stderr.decode(locale.getencoding(), "replace").strip()
            raise WorkloadError(f"{bound.files[0].name} does not build:\n{said}")
        return ended.stdout

    def make() -> bytes:
        with scratch_folder() as folder:
            run(*bound.files, "-o", executable := folder / "program")
            return executable.read_bytes()

    if any(map(_NAMES_A_LIBRARY.match, bound.options)):  # A change to that would not be seen.
        return make()
    # Its headers include those of both compilers, so an upgrade of either is seen too.
    listed = run("-M", *(one for one in bound.files if one.suffix.lower() in SOURCES))
    names = [os.fsdecode(name.replace(b"\\ ", b" ")) for name in re.findall(rb"(?:\\ |[^\s\\])+", listed)]
    read = [file for name in names if (file := Path(bound.declared_in, name)).is_file()]
    return cached(
        ["program", stamp(nvcc), command, bound.files, bound.declared_code(), [*map(stamp, read)]], make
    )


def _options(bound: BoundProgram, capability: Capability) -> list[str]:
    options, card = list(bound.options), "{}{}".format(*capability)
    if not options:
        uses_openmp = any(_USES_OPENMP.search(file.text) for source in bound.sources for file in source.files)
        options = ["-O2", *(["-Xcompiler", "-fopenmp"] if uses_openmp else [])]
    if not any(map(_CHOOSES_A_CARD.match, options)):
        options.append(f"-arch=sm_{card}")
    return [*options, "-lineinfo", "-cudart", "shared"]
