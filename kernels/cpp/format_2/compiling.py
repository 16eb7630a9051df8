"""Compiles with NVRTC as the releases of format 2 did."""

import re
from collections.abc import Sequence

from ...errors import WorkloadError
from ...ptx.toolchain import compile_with_nvrtc
from ..program import CProgram, by_alias, main_file
from .device_code import DeviceCode

MOST_ATTEMPTS = 30
_ERROR = re.compile(r"^(.+)\((\d+)\): (?:catastrophic )?error", re.MULTILINE)


def compile_as_released(program: CProgram, after: str, architecture: int, more: Sequence[str] = ()) -> bytes:
    options, errors = ["--device-as-default-execution-space", *more, *program.options], []
    options += ["--device-int128"] if any("int128" in file.text for file in program.files) else []
    code, main = DeviceCode(program, after), main_file(program, after)
    for _ in range(MOST_ATTEMPTS):
        try:
            return compile_with_nvrtc(
                code.prelude() + main, program.name, architecture, options, by_alias(code.files())
            )
        except WorkloadError as error:
            errors.append(error)
            if not sum(code.give_up(file, int(line)) for file, line in _ERROR.findall(str(error))):
                break
    raise errors[0]
