"""Random integer code that strays to the ends of 32 and 64 bits, and what plain Python makes of it."""

import ast
import operator
import random
import textwrap

import numpy as np

EDGES = [
    0,
    1,
    -1,
    2,
    -3,
    7,
    63,
    64,
    1000,
    -(2**31),
    2**31 - 1,
    2**31,
    2**32,
    3037000500,
    2**53,
    2**53 + 1,
    -(2**53) - 3,
    2**61 - 1,
    2**62,
    2**63 - 1,
    -(2**63),
]
LITERALS = ["1", "2", "3", "-1", "-4", "BYTE", "PRIME", "HALF", "MASK", "LARGE", "p.k"]
ROWS = 24  # The inputs on which each case is tried.
HEADER = """\
import math
from dataclasses import dataclass
import numpy as np
from numpy import absolute, floor_divide, left_shift, maximum, power, remainder, square
from slicewise.kernels import *
BYTE, PRIME, HALF, MASK, LARGE = 255, 1000003, 2**31, 2**32 - 1, 2**40 + 1
TABLE = np.array([5, -2, 40, 7, 0], np.int16)
@dataclass(frozen=True)
class Params:
    values: np.ndarray
    k: int = 6
def step(x, by=3):
    return x * 1103515245 + by
def low(x):
    return x & 0xFFFF
def ordered(x, y):
    return (x, y) if x < y else (y, x)
def digits(x):
    return int(math.frexp(x)[0] * 2.0**53)
def whole_if_odd(x, y):
    return x if y % 2 else 2.5
def array_sum(x, y, z):
    cells = local_array(3, np.int64)
    cells[0], cells[1], cells[2] = x, y, z
    return cells.sum()
def array_prod(x, y):
    cells = local_array((2, 1), np.int64)
    cells[0, 0], cells[1, 0] = x, y
    return np.prod(cells)
"""
_SIGNED = [
    *(f"({{}} {sign} {{}})" for sign in ["+", "+", "+", "-", "-", "*", "*", "//", "%", "&", "|", "^"]),
    *[
        "({} << {k})",
        "({} >> {k})",
        "({} ** {e})",
        "({} ** 3)",
        "-{}",
        "~{}",
        "abs({})",
        "min({}, {})",
        "max({}, {})",
    ],
    *["({} & 1023)", "({} % 7)", "({} % 16)", "({} // 4)", "({} >> 20 & 255)", "({} if {} < {} else 9)"],
    *["step({})", "low({})", "divmod({}, {})[1]", "ordered({}, {})[0]"],
    *["int(TABLE[{} % 11 - 5])", "int(cells[{} % 3, {} % 5])"],
    *[
        "int({u} % 1000)",
        "int({u} >> 40)",
        "int({u} > {u})",
        "int({u} <= {})",
        "int({} % 100 / 7)",
        "int(2.5 * ({} % 9))",
    ],
    *["int({} < float({}))", "int(float({0} - i % 3) >= {0})", "int({0} == {0} * 1.0)", "int({} != 2.0**53)"],
    *[
        "int(({0}, 1) > (float({0}), 2))",
        "int({0} in (0.5, float({0})))",
        "digits({} / {})",
        "digits({} / 1000003)",
    ],
    *["int({} if {} < {} else 0.5)", "int(max({}, -2.5))", "int(whole_if_odd({}, i) * {})"],
    *["int({} - whole_if_odd({}, i))", "int(math.floor({} * 0.5) + 1)"],
    *["absolute({})", "square({})", "power({}, {e})", "left_shift({}, {k})", "maximum({}, {})"],
    *["floor_divide({}, {})", "remainder({}, {})", "array_sum({}, {}, {})", "array_prod({}, {})"],
]
_UNSIGNED = [
    f"({{u}} {sign} {other})" for sign in "+*^&" for other in ("{u}", "12345", "0x9E3779B97F4A7C15", "i")
]
_UNSIGNED += [
    "({u} - {u})",
    "({u} - 9)",
    "({u} // 3)",
    "({u} << {k})",
    "({u} >> {k})",
    "~{u}",
    "min({u}, 77)",
]
_RANGES = [
    "3",
    "i % 4",
    "{v} % 5",
    "{v} % 3, 4",
    "4, {v} % 4, -1",
    "-2, 3, 2",
    "{v}, {v} + 3",
    "0, 9, i % 3 + 3",
]


class _Writer:
    def __init__(self, seed):
        self._random = random.Random(seed)

    def value(self, depth=2):
        choose = self._random.choice
        if depth == 0 or self._random.random() < 0.15:
            return f"({choose(LITERALS)})" if self._random.random() < 0.3 else choose("abcij")
        return self._filled(choose(_SIGNED), depth - 1)

    def _unsigned(self, depth):
        if depth <= 0:
            return f"np.uint64({self._random.choice('abci')} & 2**64 - 1)"
        return self._filled(self._random.choice(_UNSIGNED), depth - 1)

    def _filled(self, form, depth):
        while "{u}" in form:
            form = form.replace("{u}", self._unsigned(depth), 1)
        counts = {"k": self._random.choice(["5", "i + 33", "i", "(i * 3)", "(c % 70)"]), "e": "(j % 45)"}
        return form.format(*(self.value(depth) for _ in range(3)), **counts)

    def block(self, depth, in_loop=False):
        return "\n".join(self._statement(depth, in_loop) for _ in range(self._random.randint(1, 3)))

    def _statement(self, depth, in_loop):
        choose, name = self._random.choice, self._random.choice("abcj")
        test = f"{self.value(1)} {choose(['<', '<=', '==', '!=', '>'])} {self.value(0)}"
        kind = choose(["assign"] * 4 + ["store"] + ["if", "for", "while"] * (depth > 0) + ["jump"] * in_loop)
        if kind == "assign":
            return f"{name} {choose(['=', '=', '+=', '-='])} {self.value(choose([0, 1, 2, 2]))}"
        if kind == "store":
            return choose(
                [
                    f"cells[i % 3, {self.value(1)} % 4] = {self.value(1)}",
                    f"{name} += int(TABLE[j])",
                    f"words[0] = {self.value(1)} & 2**64 - 1\n{name} = int(words[0])",
                ]
            )
        if kind == "jump":
            return f"if {test}:\n    {choose(['break', 'continue'])}"
        body = textwrap.indent(self.block(depth - 1, in_loop or kind != "if"), "    ")
        if kind == "if":
            return f"if {test}:\n{body}\nelse:\n    {name} = {self.value(1)}"
        if kind == "for":
            return f"for j in range({choose(_RANGES).format(v=choose('abcj'))}):\n{body}"
        return f"t{depth} = 0\nwhile t{depth} < i % 4:\n    t{depth} += 1\n{body}"


def program(seed, cases):
    """A sweep whose item `n` tries the case `n // ROWS`."""
    writer, text = _Writer(seed), HEADER
    for case in range(cases):
        body = "c, j, cells, words = i - 9, 0, local_array((3, 4), np.int32), local_array(1, np.uint32)\n"
        body += f"{writer.block(2)}\nreturn {writer.value()}"
        text += f"def case_{case}(a, b, i, p):\n{textwrap.indent(body, '    ')}\n"
    text += f"def main(n, p, out):\n    i = n % {ROWS}\n    a, b = int(p.values[i, 0]), int(p.values[i, 1])\n"
    for case in range(cases):
        a = ["a", "a % 100", "a >> 33", "i"][case % 4]
        b = ["b", "b % 32", "b % 2**31"][case % 3]
        text += f"    if n // {ROWS} == {case}:\n        emit(out, case_{case}({a}, {b}, i, p))\n"
    return f'{text}workload = Sweep(main, params=Params, items=range({cases * ROWS}), records={{"v": int}})\n'


def inputs(seed):
    return {"values": np.array(random.Random(seed).choices(EDGES, k=2 * ROWS)).reshape(ROWS, 2)}


def _power(base, exponent):
    if abs(base).bit_length() * exponent > 5000:
        raise MemoryError
    return base**exponent


_WITH_PYTHONS_INTEGERS = {
    "absolute": abs,
    "square": lambda x: x * x,
    "power": _power,
    "left_shift": operator.lshift,
    "maximum": max,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "array_prod": operator.mul,
}


class PlainPython:
    """Runs a program with an eye on each result of its arithmetic."""

    def __init__(self, source, p):
        class Watching(ast.NodeTransformer):
            def visit(self, node):
                node = self.generic_visit(node)
                if isinstance(node, ast.AugAssign):
                    value = ast.BinOp(ast.Name(node.target.id, ast.Load()), node.op, node.value)
                    return ast.Assign([node.target], self._seen(value))
                is_abs = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "abs"
                return self._seen(node) if is_abs or isinstance(node, ast.BinOp | ast.UnaryOp) else node

            def _seen(self, node):
                is_constant = all(not isinstance(one, ast.Name) for one in ast.walk(node))

                return node if is_constant else ast.Call(ast.Name("seen", ast.Load()), [node], [])

        self._names, self._p = {"seen": self._seen, "__name__": __name__}, p
        tree = ast.fix_missing_locations(Watching().visit(ast.parse(source)))
        exec(compile(tree, "<plain>", "exec"), self._names)
        self._names["emit"] = list.append
        for name, function in _WITH_PYTHONS_INTEGERS.items():
            self._names[name] = lambda *given, function=function: self._seen(function(*given))
        self._names["array_sum"] = lambda x, y, z: self._seen(self._seen(x + y) + z)

    def _seen(self, value):
        self.is_large |= abs(value) >= 2**53
        if type(value) is int and not -(2**63) <= value < 2**63:
            self._has_overflowed = True
            if value.bit_length() > 5000:
                raise MemoryError
        return value

    def outcomes(self, n):
        """What compiled code may give for an item, where None is a failure. If it may give anything, nothing."""
        self._has_overflowed, found = False, []
        # Whether any number is too large for a float to hold.
        self.is_large = any(abs(int(one)) >= 2**53 for one in self._p.values[n % ROWS])
        try:
            with np.errstate(all="ignore"):
                self._names["main"](n, self._p, found)
        except MemoryError:
            return set()
        except OverflowError as error:  # NumPy refuses some operands that compiled code takes.
            return {None} if "int32" in str(error) or "C long" in str(error) else set()
        except (ZeroDivisionError, IndexError, ValueError):
            return {None}
        return {found[0], None} if self._has_overflowed else {found[0]}
