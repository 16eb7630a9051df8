"""Finds the float arithmetic in machine code, so that two builds of one kernel can be compared.

NVIDIA publishes no encodings. These are the ones that `nvdisasm -hex` of CUDA 12.9 shows. An instruction that is not
known to be harmless is counted too, so the comparison fails where this table ends.
"""

import struct
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from .cubins import LinedCode

SUM, PRODUCT, FUSED, APPROXIMATE, UNKNOWN = "sum", "product", "fused", "approximate", "unknown"

MAXWELL_AND_PASCAL = (50, 52, 53, 60, 61, 62)
VOLTA_AND_LATER = (70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 103, 120, 121)

# Before Volta: the leading bits of an 8-byte instruction, as a mask and its values. That instruction set is closed,
# and has no other float arithmetic. Each operation has forms for a register, a constant and an immediate value.
_EARLY = [
    (SUM, 0xFEF8, (0x5C58, 0x4C58, 0x3858, 0x5C70, 0x4C70, 0x3870)),  # FADD and DADD.
    (PRODUCT, 0xFEF8, (0x5C68, 0x4C68, 0x3868, 0x5C80, 0x4C80, 0x3880)),
    (FUSED, 0xFF80, (0x5980, 0x4980, 0x5180, 0x3280, 0x3380)),
    (FUSED, 0xFFF0, (0x5B70, 0x4B70, 0x5370, 0x3670, 0x3770)),
    (SUM, 0xFC00, (0x0800,)),  # With an immediate value of 32 bits.
    (PRODUCT, 0xFF00, (0x1E00,)),
    (FUSED, 0xFC00, (0x0C00,)),
    (SUM, 0xFFF8, (0x5D10,)),  # Halves.
    (PRODUCT, 0xFFF8, (0x5D08,)),
    (FUSED, 0xFFF8, (0x5D00,)),
    (SUM, 0xFE00, (0x7A00, 0x2C00)),
    (PRODUCT, 0xFE00, (0x7800, 0x2A00)),
    (FUSED, 0xF800, (0x7000,)),
    (FUSED, 0xF880, (0x6080,)),
    (FUSED, 0xFE00, (0x2800,)),
    (APPROXIMATE, 0xFFF8, (0x5080,)),
]

# From Volta on: the low 9 bits of a 16-byte instruction, for floats, doubles and halves.
_HALF_FUSED = "fused halves"  # The assembler also uses these to add, to multiply and to load a constant.
_LATE = {0x21: SUM, 0x20: PRODUCT, 0x23: FUSED, 0x108: APPROXIMATE}
_LATE |= {0x29: SUM, 0x28: PRODUCT, 0x2B: FUSED, 0x30: SUM, 0x32: PRODUCT, 0x31: _HALF_FUSED}
_OF_FAMILY = {
    8: {0x35: _HALF_FUSED},
    9: {0x35: _HALF_FUSED},
    10: {0x4B: SUM, 0x4A: PRODUCT, 0x49: FUSED},  # For pairs of floats.
    12: {0x54: SUM, 0x56: PRODUCT, 0x55: FUSED},  # For values that a whole warp shares.
}
_ZERO_REGISTER, _REGISTERS, _IMMEDIATE_FACTOR = 255, 1, 4
_ONES = (0x3C003C00, 0x3F803F80)  # As two halves, and as two of bfloat16.

# Ranges, with both ends, of the opcodes that the assembler cannot make from a sum, a product or an approximation.
_HARMLESS_RANGES = [
    (0x01, 0x0D), (0x0F, 0x17), (0x19, 0x1F), (0x24, 0x27), (0x2A, 0x2A),  # Moves, integers and comparisons.
    (0x2F, 0x2F), (0x33, 0x40), (0x43, 0x4A), (0x76, 0x76), (0x7A, 0x7A),  # More of those, and matrices.
    (0x4C, 0x53), (0x59, 0x5A), (0x5E, 0x5E), (0x82, 0x87), (0x8C, 0x8C),  # The same, for a whole warp.
    (0x90, 0x92), (0x96, 0x97), (0x99, 0x9F), (0xA4, 0xA6), (0xB8, 0xBF), (0xCA, 0xCB),
    (0x100, 0x102), (0x104, 0x107), (0x109, 0x109), (0x110, 0x113),  # Bits and conversions.
    (0x118, 0x11E), (0x13F, 0x14A), (0x14C, 0x150), (0x152, 0x159), (0x15D, 0x15D),  # Barriers and jumps.
    (0x17E, 0x192), (0x1A1, 0x1A3), (0x1A6, 0x1AC), (0x1AE, 0x1B0), (0x1C2, 0x1C6), (0x1CE, 0x1CE),  # Memory.
]  # fmt: skip
_HARMLESS = {opcode for first, last in _HARMLESS_RANGES for opcode in range(first, last + 1)}


def tally(functions: Iterable[bytes], architecture: int) -> Counter[str]:
    """How often each kind of operation occurs, whatever the order and the registers."""
    return Counter(kind for code in functions for _, kind in _operations(code, architecture) if kind)


def operations_by_line(functions: Iterable[LinedCode], architecture: int) -> defaultdict[int, Counter[str]]:
    """The same for each line. Code that has none is under 0."""
    found = defaultdict[int, Counter[str]](Counter)
    for code, lines in functions:
        starts = sorted(lines)
        for offset, kind in _operations(code, architecture):
            if kind:
                row = bisect_right(starts, offset)
                found[lines[starts[row - 1]] if row else 0][kind] += 1
    return found


def _operations(code: bytes, architecture: int) -> Iterator[tuple[int, str]]:
    """The offset of each instruction, and its kind, which is empty if it is harmless."""
    if architecture in MAXWELL_AND_PASCAL:
        for number, (bits,) in enumerate(struct.iter_unpack("<6xH", code)):
            if number % 4:  # Every fourth word schedules the next three.
                yield 8 * number, _early_kind(bits)
        return
    arithmetic = _LATE | _OF_FAMILY.get(architecture // 10, {})
    for number, (bits, first, immediate, last) in enumerate(struct.iter_unpack("<HxBIB7x", code)):
        form, opcode = divmod(bits % 4096, 512)
        kind = arithmetic.get(opcode, "" if opcode in _HARMLESS else UNKNOWN)
        if architecture not in VOLTA_AND_LATER:
            kind = UNKNOWN
        elif kind == _HALF_FUSED:
            kind = _use_of_fused_halves(form, first, immediate, last)
        yield 16 * number, kind


@cache
def _early_kind(bits: int) -> str:
    return next((kind for kind, mask, values in _EARLY if bits & mask in values), "")


def _use_of_fused_halves(form: int, first: int, immediate: int, last: int) -> str:
    if first == _ZERO_REGISTER:
        return ""
    if form == _IMMEDIATE_FACTOR and immediate in _ONES:
        return SUM
    return PRODUCT if form in (_REGISTERS, _IMMEDIATE_FACTOR) and last == _ZERO_REGISTER else FUSED
