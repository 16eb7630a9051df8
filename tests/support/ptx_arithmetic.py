"""What PTX's arithmetic gives, on the bits of its operands, as NVIDIA's PTX ISA manual defines it."""

import math
import operator
import re
import struct
from fractions import Fraction

COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
COMPARISONS |= {"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge}
LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
FORMATS = {16: "<e", 32: "<f", 64: "<d"}


def width(kind):
    return 1 if kind == "pred" else int(kind[1:])


def value(bits, kind):
    size = width(kind)
    bits &= 2**size - 1
    if kind[0] == "f":
        return struct.unpack(FORMATS[size], bits.to_bytes(size // 8, "little"))[0]
    return bits - (bits >> size - 1 << size) if kind[0] == "s" else bits


def bits_of(number, kind):
    if kind[0] != "f":
        return number
    try:
        return int.from_bytes(struct.pack(FORMATS[width(kind)], float(number)), "little")
    except OverflowError:
        return bits_of(math.inf if number > 0 else -math.inf, kind)


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else -1


def fused(a, b, c):
    return Fraction(a) * Fraction(b) + Fraction(c) if math.isfinite(a * b + c) else a * b + c


def function_of(opcode):
    """From the bits of the sources to those of the result, which the caller cuts to its register."""
    operation, *modifiers = opcode.split(".")
    kinds = [one for one in modifiers if re.fullmatch(r"[bsuf]\d+|pred", one)]
    kind = kinds[-1]
    size = width(kind)

    def typed(function):
        return lambda *sources: bits_of(function(*(value(one, kind) for one in sources)), kind)

    if operation == "cvt":
        if kinds[0][0] == "f" or kind[0] != "f":
            return lambda a: (
                bits_of(value(a, kind), kinds[0]) if kinds[0][0] == "f" else value(value(a, kind), kinds[0])
            )
        return lambda a: int(value(a, kind))
    if operation == "setp":
        test, join = COMPARISONS[modifiers[0][:2]], LOGIC.get(modifiers[1])
        compare = typed(test) if kind[0] != "f" else lambda a, b: test(value(a, kind), value(b, kind))
        return (lambda a, b, c: join(int(compare(a, b)), c)) if join else lambda a, b: int(compare(a, b))
    if operation in ("mul", "mad") and kind[0] != "f":
        shift = size if "hi" in modifiers else 0
        return lambda a, b, c=0: (value(a, kind) * value(b, kind) >> shift) + c
    if operation == "shf":
        return lambda a, b, n: (
            ((b << 32 | a) << n % 32 >> 32) if "l" in modifiers else (b << 32 | a) >> n % 32
        )
    if opcode == "dp2a.lo.u32.u32":
        return lambda a, b, c: (a & 0xFFFF) * (b & 255) + (a >> 16) * (b >> 8 & 255) + c
    if operation == "prmt":
        return lambda a, b, c: sum(((b << 32 | a) >> 8 * (c >> 4 * n & 7) & 255) << 8 * n for n in range(4))
    untyped = {
        "mov": lambda a: a,
        "selp": lambda a, b, c: a if c else b,
        "shl": lambda a, n: a << min(n, size),
        "shr": lambda a, n: value(a, kind) >> min(n, size),
        "bfe": lambda a, at, n: value(value(a, kind) >> at, f"{kind[0]}{n}"),
        "bfi": lambda a, b, at, n: b & ~(2**n - 1 << at) | (a & 2**n - 1) << at,
        "not": operator.invert,
        "popc": int.bit_count,
        "clz": lambda a: size - a.bit_length(),
        "bfind": lambda a: size - a.bit_length() if "shiftamt" in modifiers and a else a.bit_length() - 1,
        "brev": lambda a: int(f"{a:0{size}b}"[::-1], 2),
        **LOGIC,
    }
    arithmetic = {
        **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
        "min": min,
        "max": max,
        "fma": fused,
        # The approximate ones are exact here.
        "sin": math.sin,
        "cos": math.cos,
        "lg2": math.log2,
        "ex2": math.exp2,
        "sqrt": math.sqrt,
        "rcp": lambda a: 1 / a,
        "rsqrt": lambda a: a**-0.5,
        "div": operator.truediv if kind[0] == "f" else quotient,
        "rem": lambda a, b: a - quotient(a, b) * b,
    }
    return untyped.get(operation) or typed(arithmetic[operation])
