"""Calls of `runtime.cu`, and the host's view of what it keeps in device memory."""

import enum
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..parser import parse
from ..syntax import Function, Module, Source, Statement, Symbol, code
from ..toolchain import compile_to_ptx

BEGIN = "slicewise_begin"  # The kernel to launch before each launch of the user's.
BLOCK_BYTES, SLOT_HEADER_BYTES = 152, 24
_WORDS = "taken waiting started blocks head tail slot_count slots queue saved scratch"
_WORDS += " text text_size text_reserved text_end"
CONTROL = np.dtype(
    [
        *((name, "<u4") for name in ("deadline", "first_wave")),
        *((name, "<u8") for name in _WORDS.split()),
        *((name, "<u4") for name in ("error", "error_site")),
        *((name, "<u8") for name in ("error_block", "error_thread")),
    ]
)
_CONVERSION = re.compile(rb"%%|%[^aAeEfFgGcdiouxXsp]*[aAeEfFgGcdiouxXsp]")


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


class PrintCall(NamedTuple):
    """Sorted stably by the first three fields, calls are in an order that no pause can change."""

    block: int
    barriers: int  # How many the thread had passed.
    thread: int
    site: int
    format: bytes
    arguments: tuple[int | bytes, ...]  # A number's bits, or a string.


def print_calls(text: bytes) -> Iterator[PrintCall]:
    """Those in a launch's buffer, in the order of their arrival."""
    words, at = np.frombuffer(text, "<u8"), 0

    def string() -> bytes:
        nonlocal position
        found = text[8 * position : text.index(0, 8 * position)]
        position += len(found) // 8 + 1
        return found

    while at < len(words):
        (head, block, barriers, thread), position = words[at : at + 4].tolist(), at + 4
        form, arguments = string(), []
        for conversion in _CONVERSION.findall(form):
            for kind in b"" if conversion == b"%%" else b"*" * conversion.count(b"*") + conversion[-1:]:
                arguments.append(string() if kind == ord("s") else int(words[(position := position + 1) - 1]))
        yield PrintCall(block, barriers, thread, head >> 32, form, tuple(arguments))
        at += (head & 0xFFFFFFFF) // 8


@cache
def _compiled(architecture: int, layout: SlotLayout, blocks: int, prints: bool) -> str:
    x, y, _ = layout.block
    defines = {"BLOCK_X": x, "BLOCK_Y": y, "THREADS": math.prod(layout.block), "PRINTS": int(prints)}
    defines |= {
        "SLOT_BYTES": f"{layout.size}ull",
        "SHARED_BYTES": layout.shared_bytes,
        "LONG_BYTES": "sizeof(long)",
    }
    options = [
        "-rdc=true",
        f"-DBLOCKS={blocks}ull",
        *(f"-D{name}={value}" for name, value in defines.items()),
    ]
    return compile_to_ptx(
        Path(__file__).with_name("runtime.cu").read_text("utf-8"), "runtime.cu", architecture, options
    )


def runtime(architecture: int, layout: SlotLayout, blocks: int, prints: bool) -> Module:
    """Its functions and variables get names that the user's cannot have."""
    text = _compiled(architecture, layout, blocks, prints)
    module = parse(text)
    own = {*module.functions, *(one.name for one in module.variables)} - {BEGIN}
    return parse(re.sub(r"[$\w]+", lambda found: f"$sw_{found[0]}" if found[0] in own else found[0], text))


def call(
    kernel: Function, name: str, *arguments: str | int, result: str = "", source: Source | None = None
) -> list[Statement]:
    """Each argument is a register, or a constant of 32 bits."""
    lines, names = [], []
    for argument in arguments:
        kind = kernel.registers.get(str(argument), "b32")
        kernel.variables.append(Symbol("param", parameter := kernel.fresh("argument"), kind))
        lines.append(f"st.param.{kind} [{parameter}], {argument}")
        names.append(parameter)
    if not result:
        return code(";".join([*lines, f"call $sw_{name}, ({','.join(names)})"]), source)
    kernel.variables.append(
        Symbol("param", returned := kernel.fresh("result"), kind := kernel.registers[result])
    )
    lines += [
        f"call ({returned}), $sw_{name}, ({','.join(names)})",
        f"ld.param.{kind} {result}, [{returned}]",
    ]
    return code(";".join(lines), source)
