"""An integer has Python's value, or its item fails with the line. Checks that cannot fail are left out."""

import itertools
import math
import random
import textwrap
from dataclasses import replace

import numpy as np
import pytest
from integer_programs import PlainPython, inputs, program
from launching import Compiled, Stepping, rows_of
from slicewise.kernels.declaration.identity import code_of
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.errors import ItemError
from slicewise.kernels.launching.backends.selection import compile_for_card
from slicewise.kernels.loading.finding import Location, load
from slicewise.kernels.python.compiler import intrinsics
from slicewise.kernels.python.compiler.cpu_target import CpuTarget
from slicewise.kernels.python.compiler.integers.emitting.quotients import rounded_quotient
from slicewise.kernels.python.compiler.primitives import bits_of, words_at

NUMBERS = itertools.count()
HEAD = """\
import math
from dataclasses import dataclass
import numba, numpy as np
from numba import cuda
from slicewise.kernels import *
i32, i64, u8, u32, u64 = np.int32, np.int64, np.uint8, np.uint32, np.uint64
BYTES, MASK = np.array([200, 100, 0], u8), 2**64 - 1
KEYS = 2**64 - 1, 2**64 - 2
PLACES = np.array([0, -1, 3])
@dataclass(frozen=True)
class Params:
    stop: int = 1000
    rows: int = 1000
    side: float = 7.5
def lcg(x, a=6364136223846793005):
    return x * a + 1442695040888963407
def through(helper, x):
    return helper(a=x, x=4)
def either(test, a, b):
    if test:
        return a
    return b
def maybe(test):
    x = None
    if test:
        x = 3
    return x
def digits(x):
    return int(math.frexp(x)[0] * 2.0**53)
@numba.vectorize
def cubed(x):
    return x * x * x
@numba.vectorize(["int64(int64)", "float64(float64)"])
def doubled(x):
    return x + x
def top(x):
    return x >> 20 & 0xFFF
HELPERS = (numba.njit(top),)
@numba.njit(["int64(int64)", "float64(float64)"])
def cube(x):
    return x * x * x
"""
BIG, BITS = 2**62 + 5, 0xF123456789ABCDEF


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    def written(source, head=HEAD):
        (file := tmp_path_factory.getbasetemp() / f"integers_{next(NUMBERS)}.py").write_text(
            head + textwrap.dedent(source)
        )
        return str(file)

    return written


def outcome(compiled, n):
    """The item's one value, or why it failed."""
    try:
        return compiled.run(range(n, n + 1)).records["v"].tolist()[0]
    except ItemError as error:
        assert error.index == n
        return error.reason


def lcg(x):
    return x * 6364136223846793005 + 1442695040888963407


def digits(x):
    return int(math.frexp(x)[0] * 2.0**53)


def splitmix(z):
    for _ in range(3):
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & 2**64 - 1
    return z


# `big`, `bits`, `zero` and `nan` are not known to the compiler. A case gives a value, or fails in these words.
# With None, it fails at some other line.
CASES = {
    "x = big + big": "overflows an integer",
    "x = -big - big": "overflows an integer",
    "x = big * (zero + 2)": "overflows an integer",
    "x = -(zero - 2**62 - 2**62)": "overflows an integer",
    "x = (zero - 2**62 - 2**62) // (zero - 1)": "overflows an integer",
    "x = (zero - 2**62 - 2**62) % (zero - 1)": 0,
    "x = 1 << zero + 63": "overflows an integer",
    "x = 1 << zero - 1": "negative count",
    "x = -big >> zero + 64": -1,
    "x = (zero + 3) ** (zero + 39)": 3**39,
    "x = (zero + 3) ** (zero + 40)": "overflows an integer",
    "x = (zero - 2) ** 63": -(2**63),
    "x = 2 ** (zero - 1)": "negative power",
    "x = int(8 * (zero + 2) ** -1)": 4,
    "x = 12 % zero": "divides by zero",
    "x = int(min(12 / zero, 5.0))": "divides by zero",
    "x = int(nan)": "converts a NaN",
    "x = round(big * 4.0)": "too large",
    "x = i32(big * 1.0)": "too large",
    "x = int(zero + 2.0**63)": "too large",
    "x = int(zero + 2.0**63 - 1024) + i32(zero - 2.0**31 + 0.5)": 2**63 - 1024 - 2**31 + 1,
    "x = u8(zero - 1.0)": "too large",
    "x = u8(np.float32(zero + 255.5)) + int(zero + 1e-310)": 255,
    "x = pow_mod(2, big, big * big)": "overflows an integer",
    "x = sum((big, big, zero))": "overflows an integer",
    "x = sum((big, -big, big), 1) + sum(BYTES)": BIG + 301,
    "x = cube(zero + 3_000_000)": None,
    "x = i32(zero + 2**31 - 1) + i32(1)": 2**31,
    "x = abs(i32(zero - 2**31))": 2**31,
    "x = round(big) - math.floor(big - 1) + math.ceil(big) - math.trunc(big - 2)": 3,
    "x = zero + 7 & ~int(big > 5)": 7 & ~1,
    "x = (not big > 5) + 2 * np.invert(big < 5)": 2,
    "x = through(lcg, big)": None,
    "x = through(lcg, zero + 5)": 20 + 1442695040888963407,
    # Only the low bits are used.
    "x = through(lcg, big) & 255": (4 * BIG + 1442695040888963407) & 255,
    "x = lcg(lcg(big)) & 0xFFFF": lcg(lcg(BIG)) & 0xFFFF,
    "x = top(big * big)": BIG * BIG >> 20 & 0xFFF,
    "x = big**5 % 2**40": BIG**5 % 2**40,
    "x = big * big & (1 << n % 2 + 9) - 1 & 511": BIG * BIG & 511,
    "x = i64(big * 2)": 2 * BIG - 2**64,
    "x = big * big >> 60 & 255": "overflows an integer",
    "x = big * big & zero - 1": "with a negative number",
    "x = zero + 2**48 - 1 & lcg(big)": lcg(BIG) & 2**48 - 1,
    "x = big * big & ~zero": "overflows an integer",
    "z = big\nfor _ in range(3):\n    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & MASK\nx = z % 1001": splitmix(
        BIG
    )
    % 1001,
    "x = (big * 8 & MASK) % 2 - 1": "The result is negative",
    # Unsigned types.
    "x = bits % 10": BITS % 10,
    "x = bits // 2": BITS // 2,
    "x = bits >> 60": 15,
    "x = bits % (zero + 1000) - 1000": BITS % 1000 - 1000,
    "x = (bits * 3 + 1) >> 8": (BITS * 3 + 1) % 2**64 >> 8,
    "x = (u64(zero) - 1) >> 1": 2**63 - 1,
    "x = (bits > big) + (bits > -big) + (bits - 1 == bits) + (u64(big) == big + 1)": 2,
    "x = max(bits, 1) % 7 + min(bits, big) % 7": BITS % 7 + BIG % 7,
    "x = int(bits % 3) - 5": BITS % 3 - 5,
    "x = int(bits)": "2**63 or more",
    "x = u64(big) * (zero - 1) % 5": "does not fit in one",
    "y = -big\nif zero:\n    y = bits\nx = y % 7": None,
    "x = u32(big) * 2654435761 >> 4": (5 * 2654435761) % 2**32 >> 4,
    "x = u32(big) << 32": "overflows a uint32",
    "x = BYTES[zero] + BYTES[1]": 44,
    "x = 2 * int(BYTES[zero + 2]) - 1": -1,
    "x = u8(BYTES[zero] + BYTES[1]) * 1000": 44_000,
    "x = int(math.gcd(bits, 3 * 5 * 7 * 11 * 13 * 17))": math.gcd(BITS, 3 * 5 * 7 * 11 * 13 * 17),
    "x = int(math.gcd(zero - 45, u64(zero) - 1)) - 20": -5,
    "x = max(KEYS) * 3 % 1000": "needs more than 64 bits",
    "for k in range(BYTES[zero + 1]): x += k - 60": -1050,
    "for k in range(u32(zero), u32(zero + 3)): x += k - 2": -3,
    "for k in range(bits % 7 + 1): x = min(x, k - 1)": -1,
    "j = 0\nfor i in range(zero + 3):\n    for j in range(j, 10): x += j": 45 + 9 + 9,
    "j = 1\nfor i in range(zero + 3):\n    for k, v in enumerate(range(0, 6, j)): x += k * v\n    j += 1": 55
    + 10
    + 3,
    "x = (u64(big) in (big + 1, big + 2)) + 2 * (u64(big) in (-big, big))": 2,
    "x = ((u64(big), 1) == (big + 1, 1)) + 2 * ((u64(big), 2) < (big + 1, 1))": 2,
    "x = ((big, 1) <= (big, 1)) + 2 * ((big, 1) != (big, 2)) + 4 * ((big, 1) > (big, 2))": 3,
    "x = math.gcd(zero - 2**62 - 2**62, zero)": "overflows an integer",
    "x = maybe(zero) is None": 1,
    "x = (1, 2, 3)[u64(zero) - 1]": "out of bounds",
    "x = ((big & MASK,) + (1,))[0] * 4 % 7": "overflows an integer",
    # Ranges that are not directly in a `for`, and `enumerate`.
    "x = len(range(-big, big))": "2**63 or more apart",
    "x = len(range(*(big, -big, -3)))": "2**63 or more apart",
    "x = len(range(zero, 2**63 - 1)) - len(range(big, zero, -3))": 2**63 - 1 - len(range(BIG, 0, -3)),
    "x = len(range(i32(zero - 2**31), i32(zero + 2**31 - 1)))": 2**32 - 1,
    "x = len(range(zero, bits))": "2**63 or more",
    "r = range(-big, big, big)\nfor k in r: x += 1": None,
    "r = range(big, 2**63 - 1, 2**60)\nfor k in r: x = k": BIG + 3 * 2**60,
    "for k in range(*(-big, big, big)): x += 1": "2**63 or more apart",
    "x = (u64(big) in range(big + 1)) + 2 * (u64(big) in range(big)) + 4 * (bits in range(-big, big))": 1,
    "x = (zero + 2.0 in range(3)) + 2 * (zero + 2.5 in range(3)) + 4 * (zero not in range(1, 3))": 5,
    "x = int(1 in range(0, 5, zero))": "step is zero",
    "for k, v in enumerate((1, 2, 3), zero + (2**63 - 3)): x = k": 2**63 - 1,
    "for k, v in enumerate((1, 2, 3), zero + (2**63 - 2)): x = k": "count may overflow",
    "for k, v in enumerate(small, bits): x = k": "count may overflow",
    "for k, v in enumerate(range(zero + 3), big): x = k": BIG + 2,
    # Integers and floats.
    "x = (big > 2.0**62) + 2 * (big == big * 1.0) + 4 * (-big < -big * 1.0) + 8 * (big * 1.0 != big)": 13,
    "x = (big < nan) + 2 * (big != nan) + 4 * (big < math.inf)": 6,
    "x = ((-big & MASK) < 2.0**63 + 2.0**62) + 2 * (zero + (2**63 - 1) < 2.0**63)": 3,
    "x = ((big, 0.5) > (2.0**62, 1)) + 2 * (big in (0.5, 2.0**62)) + 4 * ((big, 0.5) < (big, 0.5, 0))": 5,
    "x = digits((zero + 2**53 + 1) / 3)": digits((2**53 + 1) / 3),
    "x = digits(-7 / (big + 507))": digits(-7 / (BIG + 507)),
    "x = digits((-big & MASK) / (big // 7))": digits((2**64 - BIG) / (BIG // 7)),
    "x = digits((3 * (2**53 + 1) + zero) / 3) + digits(zero / big)": 2**52,
    "x = int(big if n else 0.5)": "beyond 2**53",
    "x = int(zero + 2**53 if n else 0.5)": 2**53,
    "x = int(10**18 if n else 0.5)": 10**18,
    "x = int(max(big, 0.5))": "beyond 2**53",
    "x = int(min((-big, 0.5)))": "beyond 2**53",
    "x = int(round(big, 0))": "beyond 2**53",
    "x = int(either(n, (1, big), (0.5, 0.5))[1])": None,
    "x = int(either(n, zero + 2**27 + 1, 0.5) ** 2)": "beyond 2**53",
    "x = int(big % either(n, 7, 0.5))": "beyond 2**53",
    "x = int(either(zero, 1, 2.0**60) * (zero + 3))": 3 * 2**60,
    "y = 1\nfor k in range(40):\n    y = y * 3 if n else y / 3\nx = int(y % 10)": None,
    # NumPy's functions.
    "x = np.abs(zero - 2**62 - 2**62)": "overflows an integer",
    "x = np.power(zero + 3, 40)": "overflows an integer",
    "x = np.square(i32(zero + 2**20)) + np.floor(big) - big": 2**40,
    "x = np.square(big)": "overflows an integer",
    "x = np.left_shift(big, 1)": "overflows an integer",
    "x = np.remainder(big, zero)": "divides by zero",
    "x = int(np.fmod(n, zero))": "divides by zero",
    "x = int(math.fmod(n, zero))": "divides by zero",
    "x = np.fmod(bits, zero - 1000) - 1000": BITS % 1000 - 1000,
    "x = np.fmod(bits, 1000) + np.fmod(BYTES[zero], 7)": BITS % 1000 + 200 % 7,
    "x = int(2 * math.fmod(zero - 7.5, 2) + 20 * np.fmod(zero - 7, 2.5))": -43,
    "x = cubed(big)": None,
    "x = doubled(big)": None,
    "x = cubed(zero + 3) + doubled(zero + 4)": 35,
    "wide[:] = big\nx = wide[0, :1].sum() + np.sum(small)": BIG,
    "wide[:] = big\nx = wide.sum()": None,
    "wide[:] = zero + 2**15\nx = np.prod(wide)": 2**60,
    "wide[:] = zero + 2**16\nx = wide.prod()": None,
    # Arrays.
    "bytes_[0] = zero + 256 & MASK": "does not fit in uint8",
    "bytes_[0] = big * 3 & MASK": "does not fit in uint8",
    "bytes_[0] = bits\nx = bytes_[0]": BITS % 256,
    "grid[0] = 1, big, 3": "does not fit in int32",
    "grid[0] = 1, zero - 2, 3\nx = grid[0, 1]": -2,
    "x = small[: zero + 2].flat[zero + 2]": "out of bounds",
    "grid[1, 2] = 7\nx = grid[zero + 1 :].flat[zero + 2]": 7,
    "small[0] = zero + 128": "does not fit in int8",
    "small[:] = zero - 129": "does not fit in int8",
    "small.fill(zero + 128)": "does not fit in int8",
    "small[0] = zero - 128\nx = small[-3]": -128,
    "bytes_[0] = zero - 1": "does not fit in uint8",
    "bytes_[0] = 200\nbytes_[0] += BYTES[zero + 1]\nx = bytes_[0]": 44,
    "x = small[zero + 3]": "out of bounds",
    "x = small[zero - 4]": "out of bounds",
    "x = small[bits]": "out of bounds",
    "x = small[zero + 2**32]": "out of bounds",
    "x = grid[0, zero + 3]": "out of bounds",
    "x = grid[zero + 2][0]": "out of bounds",
    "x = grid[:, zero + 3][0]": "out of bounds",
    "x = grid[1, 1:][zero + 2]": "out of bounds",
    "x = grid.T[2, zero + 2]": "out of bounds",
    "grid[0, PLACES] = 4": "out of bounds",
    "bytes_[PLACES[:2]] = 4\nx = bytes_[1] + bytes_[2]": 4,
    "x = grid.flat[zero + 6]": "out of bounds",
    "grid[1, 2] = 7\nx = grid[zero - 1, zero - 1] + grid.T[2, zero + 1]": 14,
    "for k in range(zero, zero + 4): x += small[k]": "out of bounds",
    "for k in range(zero + 1, zero - 5, -1): x += 1 + small[k + 1]": 6,
    "for k in range(big, zero): x += small[k]": 0,
    **{
        f"k, end = {first}, {end}\nwhile k < end:\n    {body}": expected
        for first, end, body, expected in [
            ("zero - 3", "zero + 3", "x += 1 + small[k]; k += 1", 6),
            ("zero - 4", "zero + 3", "x += 1 + small[k]; k += 1", None),
            ("zero - 3", "zero + 4", "x += 1 + small[k]; k += 1", None),
            ("u32(zero)", "u32(zero + 2)", "k = u32(k + 1); x += 1 + small[k]", 2),
            ("u32(zero)", "u32(zero + 3)", "k = u32(k + 1); x += 1 + small[k]", None),
            ("zero", "zero + 4", "x += 1 + small[k]; k += 2", 2),
            ("zero", "zero + 9", "x += 1 + small[k]; k += 1; end -= 3", 3),
            ("zero", "zero + 9", "x += 1 + small[k]; k += 1\n    if k == 2: break", 2),
            ("zero", "zero + 9", "if k < 3: x += 1 + small[k]\n    k += 1", 3),
            ("big", "big", "x += 1 + small[k]; k += 1", 0),
        ]
    },
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This may run only on the CPU")
@pytest.mark.main_use
def test_each_operation_gives_pythons_value_or_fails_at_its_line(write, device):
    source = f"""
def visit(n, p, out):
    zero = i64(mul_high(n, n))
    big, bits, nan = zero + {BIG}, u64(zero) + {BITS}, zero * math.inf
    small, bytes_, grid = local_array(3, np.int8), local_array(3, u8), local_array((2, 3), i32)
    wide = local_array((2, 2), i64)
"""
    for n, case in enumerate(CASES):
        source += textwrap.indent(
            f"if n == {n}:\n" + textwrap.indent(f"x = 0\n{case}\nemit(out, x)\n", "    "), "    "
        )
    source += f"workload = Sweep(visit, items=range({len(CASES)}), records={{'v': int}})"
    compiled = Compiled(write(source), device)
    wrong = {}
    for n, (case, expected) in enumerate(CASES.items()):
        found = outcome(compiled, n)
        if isinstance(expected, int):
            is_right = found == expected
        else:
            is_right = ", line " in str(found) and (
                not expected or (expected in found and f"    {case}\n" in found)
            )
        wrong |= {} if is_right else {case: found}
    assert wrong == {}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_random_arithmetic_fails_only_where_python_raises_or_passes_64_bits(write, device, seed):
    source = program(seed, 12)
    compiled = Compiled(write(source, head=""), device, inputs(seed))
    plain = PlainPython(source, compiled.bound.p)
    for n in range(compiled.bound.length):
        found, allowed = outcome(compiled, n), plain.outcomes(n)
        allowed |= {None} if allowed and "with a negative number" in str(found) else set()
        allowed |= {None} if allowed and plain.is_large and "beyond 2**53" in str(found) else set()
        assert not allowed or (None if isinstance(found, str) else found) in allowed, (seed, n, found)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["int8", "int32", "int64"])
def test_fmod_of_integers_has_the_sign_of_the_dividend(write, device, kind):
    least, most = np.iinfo(kind).min, np.iinfo(kind).max
    values = [least, least + 1, -8, -7, -1, 1, 3, 8, most]
    source = f"""
        VALUES = np.array({values}, np.{kind})
        def visit(at, p, out):
            a, b = VALUES[at[0]], VALUES[at[1]]
            emit(out, np.fmod(a, b), np.fmod(a, 8), np.fmod(at[0] - 4, -3), math.fmod(a, b) * 2**62 / 3)
        records = {{"any": int, "by_8": int, "small": int, "real": float}}
        workload = Sweep(visit, items=(range(9), range(9)), records=records)
    """
    assert rows_of(Compiled(write(source), device).run().records) == [
        (np.fmod(a, b), np.fmod(a, 8), np.fmod(n - 4, -3), math.fmod(a, b) * 2**62 / 3)
        for n, a in enumerate(values)
        for b in values
    ]


@pytest.mark.slow
def test_a_range_of_any_width_holds_what_it_holds_in_python(write, device):
    values = [-(2**63), -BIG, -3, -1, 1, 2, BIG, 2**63 - 2, 2**63 - 1]
    source = f"""
        VALUES = np.array({values})
        def visit(at, p, out):
            emit(out, int(VALUES[at[0]] in range(VALUES[at[1]], VALUES[at[2]], VALUES[at[3]])))
        workload = Sweep(visit, items=(range(9),) * 4, records={{"v": int}})
    """
    assert Compiled(write(source), device).run().records["v"].tolist() == [
        x in range(*bounds) for x, *bounds in itertools.product(values, repeat=4)
    ]


def test_a_quotient_of_large_integers_is_rounded_once():
    def divide(address):
        words = words_at(address)
        words[2] = bits_of(rounded_quotient(words[0], words[1]))

    target, words, draw = CpuTarget(), np.zeros(3, np.uint64), random.Random(0)
    intrinsics.install(target)
    entry = target.entry(divide)
    for _ in range(20_000):
        a, b = (draw.getrandbits(draw.randint(1, 64)) or 1 for _ in range(2))
        if draw.random() < 0.5:  # At or beside a tie.
            b = draw.randint(1, 1023)
            a = (2**53 + 2 * draw.getrandbits(52) + 1) * b + draw.randint(-1, 1)
        words[:2] = a, b
        entry(np.uint64(words.ctypes.data))
        assert words.view(float)[2] == a / b, (a, b)


@pytest.mark.slow
def test_a_tally_tells_a_float_that_is_no_integer_from_a_bin_that_is_missing(write, device):
    source = """
        VALUES = np.array([-2.5, 3.0, math.nan, -(2.0**31), 2.0**32 + 1])
        def visit(n, p, out):
            tally(out.bins, max(i32(abs(VALUES[n])), 1))
            emit(out, 0)
        workload = Sweep(visit, items=range(5), totals={"bins": Histogram(3)}, records={"v": int})
    """
    compiled = Compiled(write(source), device)
    assert compiled.run(range(1)).totals["bins"] == [0, 0, 1]
    assert "out of bounds" in outcome(compiled, 1)
    assert all("converts a NaN" in outcome(compiled, n) for n in (2, 3, 4))


# Whether each may wrap out of the checks' sight.
ON_THE_CPU = {
    "x = np.add(big, np.negative(big)) + np.multiply(big, 1) - np.subtract(big, 0)": False,
    "x = (small * 3)[0] + (wide // 2)[0] + (wide & 7)[0] + (wide > 0).sum() + np.sort(wide)[0]": False,
    "x = int((wide * 0.5)[0] + np.cumsum(BYTES)[2] % 2 + (wide / 3).mean())": False,
    "x = np.arange(3)[wide.argmax()] + wide.max() + np.where(wide > 0, 1, 0)[0]": False,
    "x = (wide + 1)[0]": True,
    "x = int((wide * wide / 2)[0])": True,
    "small += 1": True,
    "x = (7 // small)[0]": True,
    "x = np.abs(wide)[0]": True,
    "x = wide.cumsum()[1]": True,
    "x = wide.reshape(1, 2).sum(axis=1)[0]": True,
    "x = np.lcm(big, 3)": True,
    "x = cubed(wide)[0]": True,
    "x = pow(*(big, 2))": True,
    "x = HELPERS[0](big)": False,
    "for helper in HELPERS: x = helper(big)": True,
}
ALSO_FAILING = [
    "x = np.add(big, big)",
    "wide[0] = 200; small[:] = wide",
    "x = int([0.5, big][1])",
    "y = [i32(1)]; y[0] = big",
    "y = [0.5]; y.append(big)",
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This may run only on the CPU")
def test_signed_arithmetic_that_cannot_be_checked_is_a_fault(write):
    source = f"""
def visit(n, p, out):
    big, small, wide, x = i64(mul_high(n, n)) + {BIG}, local_array(2, np.int8), local_array(2, i64), 0
"""
    source += "".join(
        f"    if n == {n}:\n        {case}\n" for n, case in enumerate([*ALSO_FAILING, *ON_THE_CPU])
    )
    source += "    emit(out, x)\nworkload = Sweep(visit, items=range(99), records={'v': int})"
    compiled = Compiled(write(source), "cpu")
    faults = compiled.backend.compiled.kernel.faults
    assert {one.kind for one in faults} == {"wrapping"}
    assert {case: any(case in one.message for one in faults) for case in ON_THE_CPU} == ON_THE_CPU
    assert all(case in outcome(compiled, n) for n, case in enumerate(ALSO_FAILING))
    assert outcome(compiled, len(ALSO_FAILING)) == 0


NEW_ARRAYS = [
    "np.full(4, 126 + n, np.int8)",
    "np.full(4, 1 - n, dtype=np.uint8)",
    "np.full(dtype=np.int8, fill_value=126 + n, shape=(2, 2))",
    "np.full(*(4, 126 + n, np.int8))",
    "np.full(4, 126 + n)",
    "np.full_like(small, 126 + n)",
    "np.array((1, 126 + n), np.int8)",
    "np.array([[1], [126 + n]], dtype=np.int8)",
    "np.asarray(126 + n, np.int8)",
    "np.asarray(np.full(2, 126 + n), np.int8)",
    "np.array([k + 124 + n for k in range(3)], np.int8)",
    "np.array([k + 252 + n for k in range(3)], u8)",
    "np.array([k * k for k in range(n, 9, 2)])",
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This may run only on the CPU")
def test_a_new_array_has_numpys_cells_or_fails_where_numpy_raises(write):
    source = "def visit(item, p, out):\n    n, small = item % 3, local_array(2, np.int8)\n"
    for number, case in enumerate(NEW_ARRAYS):
        source += f"    if item // 3 == {number}:\n        emit(out, {case}.sum())\n"
    source += "workload = Sweep(visit, items=range(99), records={'v': int})"
    compiled = Compiled(write(source), "cpu")
    for item, (case, n) in enumerate(itertools.product(NEW_ARRAYS, range(3))):
        try:
            expected = eval(case, {"np": np, "u8": np.uint8, "n": n, "small": np.zeros(2, np.int8)}).sum()
        except OverflowError:
            assert "does not fit in" in (found := str(outcome(compiled, item))) and case in found, case
        else:
            assert outcome(compiled, item) == expected, case


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:`try` cannot run")
def test_a_try_on_the_cpu_catches_what_a_helper_raises(write):
    source = """
        def even(n):
            if n % 2:
                raise ValueError
            return n
        def visit(n, p, out):
            try:
                x = even(n)
            except Exception:
                x = -1
            emit(out, x + 12 // (2 - n))
        workload = Sweep(visit, items=range(3), records={"v": int})
    """
    compiled = Compiled(write(source), "cpu")
    assert [outcome(compiled, n) for n in range(2)] == [6, 11] and "divides by zero" in outcome(compiled, 2)


STEPPED = {
    "a narrow count": ("s.n[i] += 1_000_000", 2147, "does not fit in int32"),
    "a particle that leaves its grid": ("s.grid[int(s.x[0])] += 1; s.x[0] += 1.0", 10, "out of bounds"),
    "an atomic sum": ("cuda.atomic.add(s.n, 0, 1_000_000)", 2147, "does not fit in int32"),
    "an atomic": ("cuda.atomic.add(s.n, step // 7, 1)", 14, "out of bounds"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STEPPED)
def test_a_pass_fails_at_its_step_and_writes_nothing_outside(write, device, name):
    line, step, words = STEPPED[name]
    source = f"""
        def update(i, step, s, p, out):
            {line}
        state = {{"grid": (np.int8, 10), "x": (float, 1), "n": (i32, 2)}}
        workload = Simulation([Pass(update)], state=state, steps=3000)
    """
    compiled = Stepping(write(source), device)
    with pytest.raises(ItemError) as raised:
        compiled.run()
    assert raised.value.index == step and words in raised.value.reason and line in raised.value.reason
    compiled.backend.memory.read(0, grid_and_gap := np.empty(256, np.uint8))
    assert not grid_and_gap[10:].any()


LANES = {
    "s.n += 2**28 + lane": """
        def start(lane, s, p, out):
            s.n = 0
        def step(lane, n, s, p, out):
            s.n += 2**28 + lane
        workload = Chains(start, step, lanes=1, steps=20, state={"n": i32})
    """,
    "s.n -= 1": """
        def start(lane, s, p, out):
            s.n = -(2**63) + 9
        def step(lane, n, s, p, out):
            s.n -= 1
            add(out.t, PLACES[int(s.n > 0) * 3])
        workload = Chains(start, step, lanes=1, steps=20, state={"n": int}, totals={"t": Sum(int)})
    """,
    "s.n += 1": """
        def start(lane, s, p, out):
            s.n = 125
        def step(lane, n, s, p, out):
            s.n += 1
            while s.n < 0:
                add(out.t, 1)
        workload = Chains(start, step, lanes=1, steps=20, state={"n": np.int8}, totals={"t": Sum(int)})
    """,
    "x = x * 3": """
        def walk(lane, p, out):
            x = 2**50
            for _ in range(20):
                if lane:
                    x = x / 2
                yield
                x = x * 3
        workload = Chains(walk, lanes=1)
    """,
    "x = x * 256": """
        def walk(lane, p, out):
            x = BYTES[0]
            for _ in range(20):
                if lane == 0:
                    x = x * 256
                yield
            add(out.t, x)
        workload = Chains(walk, lanes=1, totals={"t": Sum(int)})
    """,
}


@pytest.mark.slow
@pytest.mark.parametrize(("line", "step"), list(zip(LANES, (7, 9, 2, 2, 6), strict=True)))
def test_a_lane_fails_at_its_step(write, device, line, step):
    with pytest.raises(ItemError) as raised:
        Stepping(write(LANES[line]), device).run()
    assert (raised.value.lane, raised.value.index) == (0, step) and line in raised.value.reason


@pytest.mark.slow
def test_pythons_integers_do_not_begin_to_wrap_after_a_yield(write, device):
    source = """
        def walk(lane, p, out):
            x, bits = lcg(lane) & MASK, u64(lane)
            pair = x, bits
            for k in range(BYTES[1] - 98):
                yield
                emit(out, k - 1)
            emit(out, (bits - 1 >> 60) + (pair[1] - 1 >> 60))
            emit(out, {})
        workload = Chains(walk, lanes=1, records={{"v": int}}, emits=3)
    """
    found = Stepping(write(source.format("x * x & 255")), device).run()
    assert found.records["v"].tolist() == [-1, 0, 30, lcg(0) ** 2 & 255]
    with pytest.raises(ItemError, match="The result is negative"):
        Stepping(write(source.format("2 * (x >> 63) - 1 > 0")), device).run()
    with pytest.raises(ItemError, match="needs more than 64 bits"):
        Stepping(write(source.format("pair[0] * 100 % 7")), device).run()


PROVED = """
    def neighbour(i, n):
        return i + 1 if i + 1 < n else 0
    def visit(at, p, out):
        i, j = at
        cells, count, steps, x = local_array((p.stop, 3), np.int16), 0, 0, i * j + 1
        for k in range(len(cells)):
            for axis, weight in enumerate((1, 2, 1)):
                cells[k, axis] = (i * i + j) % 100 * weight
                count += cells[neighbour(k, p.stop), axis - 1] + cells[(k - 1) % p.stop, min(j, 2)]
        while x > 1:
            x, steps = x // 2, steps + 1
        if 0 <= i - j < 3:
            count += cells[int(p.side * 10), 2]
        add(out.t, count * 1000 + steps + 12 // (j + 1))
        mean = 0
        for k in range(3):
            mean += math.sqrt(k)
        add(out.t, int(mean * i < j / 3) + (max(0, mean) > j) + cells.sum())
        add(out.t, int(either(j, 2**53, 0.5) * 3 - p.side > 0))
        add(out.t, i**6)
    items = lambda p: (range(p.rows), range(p.stop))
    workload = Sweep(visit, params=Params, items=items, totals={{"t": Sum(int)}}, {options})
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "lines"),
    [("", []), ("extend='rows'", ["i * j", "i * i", "i**6"]), ("extend='rows', unchecked=True", [])],
)
def test_only_the_checks_that_could_fail_are_compiled(write, options, lines):
    bound = bind(load(Location.of(write(PROVED.format(options=options)))), {}, {})
    checks = list(compile_for_card(None, bound).kernel.checks)
    assert len(checks) == len(lines) and all(any(line in one for one in checks) for line in lines)


WRAPS = """
    def visit(n, p, out):
        emit(out, n**3 + 12 // (n % 2), (u64(n) - u64(2**22)) % 10)
    workload = Sweep(visit, items=range(3_000_000, 3_000_002), records={{"v": int, "digit": int}}, {})
"""


@pytest.mark.slow
def test_a_while_that_counts_beyond_its_array_fails_before_its_first_turn(write, device):
    source = """
        def visit(n, p, out):
            k, end = 0, n
            while k < end:
                add(out.t, 1 // k + BYTES[k])
                k += 1
        workload = Sweep(visit, items=range(99), totals={"t": Sum(int)})
    """
    compiled = Compiled(write(source), device)
    assert "divides by zero" in outcome(compiled, 1) and "out of bounds" in outcome(compiled, 98)


@pytest.mark.slow
def test_an_unchecked_workload_wraps_and_is_another_computation(write, device):
    checked, unchecked = (write(WRAPS.format(options)) for options in ("", "unchecked=True"))
    compiled = Compiled(unchecked, device)
    assert outcome(compiled, 1) == 3_000_001**3 + 12 - 2**64
    assert isinstance(outcome(compiled, 0), int)
    assert code_of(compiled.bound).digests != code_of(bind(load(Location.of(checked)), {}, {})).digests


@pytest.mark.slow
def test_a_campaign_that_a_release_began_keeps_its_integers(write, monkeypatch):
    monkeypatch.setattr("launching.bind", lambda *given: replace(bind(*given), first_format=2))
    records = Compiled(write(WRAPS.format("")), "cpu").run().records
    assert records["v"].tolist() == [3_000_000**3 - 2**64, 3_000_001**3 + 12 - 2**64]
    assert records["digit"].tolist() == [(n - 2**22) % 10 for n in (3_000_000, 3_000_001)]
