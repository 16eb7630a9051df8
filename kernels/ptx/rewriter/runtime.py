"""Calls of `runtime.cu`, and the host's view of what it keeps in device memory."""

import enum
import math
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from cuda.bindings import nvrtc

from ..addresses import Dimensions
from ..parser import parse
from ..syntax import Function, Module, Source, Statement, Symbol, code
from ..toolchain import compile_to_ptx

NEXT = "slicewise_next"  # The kernel to launch between launches of the user's.
BLOCK_BYTES, CONTROL_BYTES = 304, 384
MOST_CYCLES = 2**20  # Between two reads of the time.
WORD_BITS = 42  # Of `text_taken`.
# The name of a function, or of a variable outside any.
_DECLARED = re.compile(
    r"(?m)^(?=\.).*?\.(?:func|entry|global|const|shared)\b(?:\s+(?:\(.*?\)|\.\w+|\d+))*\s+([$\w]+)"
)


def _struct(wide: str = "", narrow: str = "", wide_after: str = "") -> np.dtype[np.void]:
    parts = (wide, "<u8"), (narrow, "<u4"), (wide_after, "<u8")
    return np.dtype([(name, kind) for names, kind in parts for name in names.split()])


SLOT = _struct("owner addresses", "is_queued position")
CALL = _struct("launch block barriers", "start size thread site")
REPORT = _struct(
    "due begun began ended started waiting has_run text_taken text_cut "
    "error error_site error_launch error_block error_thread"
)
CONTROL = _struct(
    narrow="deadline budget first_wave syncs_grid",
    wide_after="first_block blocks started unused waiting head tail slot_count slots queue saved scratch "
    "most_calls most_words calls report launch following grid_xy grid_z closed_at seats",
)


class DeviceFailure(enum.IntEnum):
    NONE, FAILED, MOVED, NO_SLOT, LONG_LINE = range(5)


@dataclass(frozen=True)
class SlotLayout:
    """How a paused block is kept: its shared memory, and then the words of its threads."""

    block: tuple[int, int, int]
    shared_bytes: int
    thread_words: int

    @property
    def size(self) -> int:
        return -(-(self.shared_bytes + 4 * self.thread_words * math.prod(self.block)) // 128) * 128


@cache
def _compiled(architecture: int, layout: SlotLayout, grid: Dimensions, prints: bool, has_room: bool) -> str:
    defines = {"THREADS": math.prod(layout.block), "PRINTS": int(prints)}
    for axis, threads, blocks in zip("XYZ", layout.block, grid, strict=True):
        defines |= {f"BLOCK_{axis}": threads, f"GRID_{axis}": blocks}
    defines |= {
        "SLOT_BYTES": f"{layout.size}ull",
        "SHARED_BYTES": layout.shared_bytes,
        "WORD_BITS": WORD_BITS,
        "CONTROL_BYTES": CONTROL_BYTES,
        "MOST_CYCLES": MOST_CYCLES,
        "BLOCK_IS_SHARED": int(has_room),
    }
    options = [
        "-rdc=true",
        f"-DBLOCKS={math.prod(grid)}ull" if all(grid) else "-DBLOCKS=__ldg(&control->blocks)",
        *(f"-D{name}={value}" for name, value in defines.items()),
    ]
    return compile_to_ptx(
        Path(__file__).with_name("runtime.cu").read_text("utf-8"), "runtime.cu", architecture, options
    )


def runtime(architecture: int, layout: SlotLayout, grid: Dimensions, prints: bool, has_room: bool) -> Module:
    """Its functions and variables get names that the user's cannot have."""
    # A file of PTX may be for a card that this compiler no longer knows, or does not know yet.
    known = nvrtc.nvrtcGetSupportedArchs()[1]
    architecture = max((one for one in known if one <= architecture), default=min(known))
    text = _compiled(architecture, layout, grid, prints, has_room)
    text = re.sub(
        r'\.pragma "used_bytes_mask.*', "", text
    )  # A mere hint, which PTX for the oldest cards may not have.
    own = set(_DECLARED.findall(text)) - {NEXT}
    return parse(re.sub(r"[$\w]+", lambda found: f"$sw_{found[0]}" if found[0] in own else found[0], text))


def call(
    kernel: Function, name: str, *arguments: str | int, result: str = "", source: Source | None = None
) -> list[Statement]:
    """Each argument is a register, or a constant of 32 bits."""
    lines, names = [], []
    for argument in arguments:
        kind = kernel.registers.get(str(argument), "b32")
        parameter = kernel.fresh("argument")
        kernel.variables.append(Symbol("param", parameter, kind))
        lines.append(f"st.param.{kind} [{parameter}], {argument}")
        names.append(parameter)
    if not result:
        return code(";".join([*lines, f"call $sw_{name}, ({','.join(names)})"]), source)
    returned, kind = kernel.fresh("result"), kernel.registers[result]
    kernel.variables.append(Symbol("param", returned, kind))
    lines += [
        f"call ({returned}), $sw_{name}, ({','.join(names)})",
        f"ld.param.{kind} {result}, [{returned}]",
    ]
    return code(";".join(lines), source)
