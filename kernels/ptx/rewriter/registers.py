"""How many registers each form of a kernel may have."""

import re

from ..assembler import spilled_bytes
from ..syntax import Function

REGISTER_FILE, OWN_REGISTERS = 2**16, 6
FEW_SPILLS = 32  # Bytes. The assembler puts so few where the code seldom runs.
REGISTER_STEPS = (32, 40, 48, 56, 64, 72, 80, 96, 128, 168)  # Past each, a multiprocessor holds fewer warps.
# The multiprocessors of these hold so few threads that each can have this many.
FREE_REGISTERS = {75: 64, 86: 40, 87: 40, 89: 40, 120: 40, 121: 40}
MULTIPROCESSORS, FEW = {70: 80, 80: 108, 90: 114, 100: 148}, 24  # What a card of each has as a rule, or else.
# The most threads of a *sparse* launch, which leaves a large card registers to spare. launches.c has the same number.
SPARSE_THREADS = 2**16


def limit_registers(kernel: Function, native: int, threads: int, architecture: int, blocks: int = 0) -> int:
    """To keep the native occupancy. Left to itself, the assembler would halve that for code that seldom runs.

    Returns the limit to fall back on if it then spills, or 0. If its `blocks` are few, it has all that they leave.
    """
    if {"maxnreg", "minnctapersm"} & kernel.directives.keys():
        return 0
    warps = -(-threads // 32)
    fitting = REGISTER_FILE // (32 * (warps + -warps % 4)) // 8 * 8
    free = FREE_REGISTERS.get(architecture, 0)
    same, more = (min(fitting, _step_for(max(native + own, free))) for own in (0, OWN_REGISTERS))
    for count in (one for one in REGISTER_STEPS if same < one <= fitting):
        if 0 < blocks <= MULTIPROCESSORS.get(architecture, FEW) * (REGISTER_FILE // (32 * warps * count)):
            same = count
    kernel.directives["maxnreg"] = (str(same),)
    return more if more > same else 0


def _step_for(registers: int) -> int:
    return next((count for count in REGISTER_STEPS if count >= registers), 255)


def without_spills(ptx: str, kernel: str, more: int, architecture: int) -> str:
    """With `more` registers for this kernel, if it needs them."""
    if not more or spilled_bytes(ptx, kernel, architecture) <= FEW_SPILLS:
        return ptx
    return re.sub(rf"(\.entry {re.escape(kernel)}\(.*\.maxnreg) \d+", rf"\1 {more}", ptx)
