"""What each check says when it fails. A message ends the sentence that begins "Item 7"."""

import linecache

OVERFLOW = (
    "overflows an integer",
    "The result does not fit in an int64. If it is meant to wrap, say so: cast it, as in np.int64(a * b), mask it, as "
    "in (a * b) & 0xFFFFFFFF, or compute in np.uint64. For a * b % m, use mul_mod or pow_mod.",
)
NOT_UNSIGNED = (
    "mixes a uint64 with a number that does not fit in one",
    "For a signed value, write int(...) around the unsigned one. If it is meant to wrap, write np.uint64(...) around "
    "the other.",
)
NOT_PLAIN = (
    "overflows an integer",
    "The result is negative, or needs more than 64 bits. It is a uint64, since it comes from one, or from a literal of "
    "2**63 or more. For a signed value, write int(...) around that. To wrap, write np.uint64(...) or mask the result.",
)
NOT_SIGNED = (
    "needs a uint64 of 2**63 or more as a signed integer",
    "Keep it unsigned, with np.uint64(...) around the other operand, or write np.int64(...) to wrap it.",
)
NEGATIVE_MASK = (
    "masks a product that may overflow with a negative number",
    "If its high bits do not matter, write np.int64(...) around the product.",
)
NOT_EXACT = (
    "rounds an integer beyond 2**53 to a float",
    "Compiled code makes a float of a value that is an integer in one place and a float in another, and so does "
    "math.floor on a GPU. To keep it whole, write int(...) around the float. If it may be rounded, write float(...) "
    "around the integer, or 1.0 for 1.",
)
ZERO_DIVISOR = "divides by zero", "Test the divisor first."
NEGATIVE_SHIFT = "shifts by a negative count", "Shift the other way."
NEGATIVE_POWER = (
    "raises an integer to a negative power",
    "For the fraction, write float(...) around the base.",
)
ZERO_STEP = "makes a range whose step is zero", "Test the step first."
WIDE_RANGE = (
    "makes a range whose ends are 2**63 or more apart",
    "Write such a range directly in a `for`, or after `in`.",
)
LATE_START = (
    "starts an enumerate so near 2**63 that its count may overflow",
    "Count from 0, and add the start to the count.",
)
OUTSIDE = "has an index that is out of bounds", "Nothing was read or written there."


def not_whole(kind: object) -> tuple[str, str]:
    return f"converts a NaN, or a float that is too large, to {kind}", "Test the float first, or limit it."


def too_small(kind: object) -> tuple[str, str]:
    return (
        f"overflows {'a' if str(kind)[0] == 'u' else 'an'} {kind}",
        f"For the whole value, write int(...) around an operand. To wrap, write np.{kind}(...) around the result.",
    )


def not_stored(kind: object) -> tuple[str, str]:
    return (
        f"stores an integer that does not fit in {kind}",
        f"Declare a wider type. If it is meant to wrap, store np.{kind}(...).",
    )


def message(failure: tuple[str, str], file: str, line: int) -> str:
    return f"{failure[0]}.\n  {file}, line {line}:\n    {linecache.getline(file, line).strip()}\n{failure[1]}"
