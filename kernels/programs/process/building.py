"""Compiles the loader and the library."""

import platform
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...cache import cached, stamp
from ...errors import WorkloadError
from ...scratch import scratch_folder, tool_environment
from .native import layout

NATIVE = Path(__file__).parent / "native"
_FLAGS = [
    *("-std=gnu11", "-O2", "-Wall", "-fPIC", "-shared", "-Wl,-z,noexecstack", f"-I{NATIVE}"),
    f"-DCONTROL_ADDRESS={layout.CONTROL_ADDRESS}",
    f"-DSTAMP_ADDRESS={layout.STAMP_ADDRESS}",
    f"-DHEAP_ADDRESS={layout.HEAP_ADDRESS}",
    f"-DSTAMP_LAG={layout.STAMP_LAG}",
    f"-DTEXT_OFFSET={layout.Control.text.offset}",
]
_LOADER_FLAGS = [
    *("-ffreestanding", "-nostdlib", "-fno-stack-protector", "-fcf-protection=none", "-fvisibility=hidden"),
    *("-U_FORTIFY_SOURCE", "-fasynchronous-unwind-tables", "-fno-strict-aliasing"),
    "-Wl,-e,_start,-z,defs,-z,max-page-size=4096,-Bsymbolic,--hash-style=both,--eh-frame-hdr",
    f"-Wl,-soname,linux-vdso.so.1,-Ttext-segment={layout.LOADER_ADDRESS:#x}",
]
_IN_PLACE_OF_LIBC = "GLIBC_2.2.5 { getenv; }; GLIBC_2.17 { secure_getenv; };"
_ELF_TYPE_AT, _EXECUTABLE = 16, 2


@dataclass(frozen=True)
class Runtime:
    loader: bytes
    library: bytes


def build_runtime(
    more_sources: Sequence[Path] = (),
    soname: str = "libslicewise.so",
    exported: Sequence[str] = (),
    include_folders: Sequence[Path] = (),
) -> Runtime:
    """The library is loaded into every program, and stands in for any other that is called `soname`.

    Beside `getenv`, it exports only `exported` (names or globs), with `soname` as their version. Sources may include
    "channel.h".
    """
    if not (compiler := shutil.which("gcc")):
        raise WorkloadError("Running a whole program needs gcc, which is not on the PATH. Install it.")
    headers = sorted(header for source in more_sources for header in source.parent.glob("*.h"))
    headers += sorted(header for folder in include_folders for header in Path(folder).glob("*.h"))
    names = "".join(f"{name}; " for name in exported)
    script = f"{soname} {{ {f'global: {names}' if names else ''} local: *; }}; {_IN_PLACE_OF_LIBC}"

    def make() -> Runtime:
        with scratch_folder() as folder:
            versions = folder / "versions"
            versions.write_text(script)
            loader_sources = [NATIVE / f"{name}.c" for name in ("loader", "threads", "clocks", "traps")]
            loader = bytearray(_compile(compiler, folder, *_LOADER_FLAGS, *loader_sources))
            loader[_ELF_TYPE_AT] = _EXECUTABLE  # So that Linux maps it at its own address.
            flags = [f"-I{one}" for one in include_folders]
            flags += ["-pthread", f"-Wl,-z,now,-soname,{soname}", f"-Wl,--version-script={versions}"]
            library_sources = [NATIVE / "channel.c", NATIVE / "surroundings.c", *more_sources]
            library = _compile(compiler, folder, *flags, *library_sources)
            return Runtime(bytes(loader), library)

    sources = [source.read_bytes() for source in more_sources]
    return cached(
        ["runtime", stamp(compiler), platform.libc_ver(), script, sources, [*map(stamp, headers)]], make
    )


def _compile(compiler: str, folder: Path, *arguments: str | Path) -> bytes:
    built = folder / "built"
    command = [compiler, *_FLAGS, *arguments, "-o", built]
    ended = subprocess.run(command, env=tool_environment(folder), capture_output=True, text=True)
    if ended.returncode:
        raise WorkloadError(f"{compiler} cannot build Slicewise's runtime:\n{ended.stderr.strip()}")
    return built.read_bytes()
