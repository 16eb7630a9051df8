"""Random kernel code, as a sweep or a generator: mixed integer types, views, helpers, keywords and branches."""

import inspect
import textwrap

import numpy as np
from hypothesis import strategies as st
from slicewise.kernels.python.interpreter.outputs import Out, plain_params

HEADER = """\
from dataclasses import dataclass
import numpy as np
from slicewise.kernels import *
BYTES, WORDS, SHORTS = (np.array([10, 3, 7, 1], kind) for kind in (np.uint8, np.uint32, np.int16))
@dataclass(frozen=True)
class Params:
    width: int = 1
def mixed(x, y=2, *, gain=3):
    return (x * gain + y) % 23
def perhaps(x):
    if x % 5:
        y = x + 1
    return y
def row_of(table, k):
    return table[k % 2]
def main(n, p, out):
    def inner(x, by=1, *, less=n):
        return (x + 9 * by + 23 - less) % 23
    a, b, c = n, 2, BYTES[1]
    table = local_array((2, p.width + 1), np.int64)
"""
SWEEP = 'workload = Sweep(main, params=Params, items=range(6), records={"v": float})'
CHAINS = 'workload = Chains(main, params=Params, lanes=2, emits=256, records={"v": float})'

variables = st.sampled_from("abc")
atoms = st.sampled_from(
    [*"abcabc", "n", "1", "7", "BYTES[n % 4]", "WORDS[2]", "SHORTS[n % 3]", "np.int32(5)", "table[n % 2, 1]"]
)
ranges = st.sampled_from(
    ["3", "n % 3", "1, n", "4, 0, -2", "BYTES[1]", "np.int32(1), np.int32(3)", "SHORTS[3], 3"]
)


def values(is_generator):
    forms = ["({} + {} + {}) % 23", "({} * {} + {}) % 23", "({} + 46 - {} + {}) % 23", "{} if {} > 4 else {}"]
    forms += ["mixed({}, gain={}, y={})", "mixed(y={}, x={}) + {} % 2", "max({}, {}) % (1 + {})", "{}"]
    forms += [] if is_generator else ["inner({}, less={}, by={})", "inner(by={}, x={})"]
    return st.builds(str.format, st.sampled_from(forms), atoms, atoms, atoms)


@st.composite
def blocks(draw, depth, in_loop, is_generator):
    value, lines = values(is_generator), []
    kinds = ["assign", "emit", "cell", "view"] * 3 + ["rare"] + ["yield"] * 4 * is_generator
    kinds += ["if", "for"] * 3 * (depth > 0) + ["jump"] * 2 * in_loop
    for kind in draw(
        st.lists(st.sampled_from(kinds), min_size=3 if depth == 2 else 1, max_size=3 + 2 * depth)
    ):
        name, one = draw(variables), draw(value)
        if kind in ("if", "for"):
            head = f"if ({one}) % 2:" if kind == "if" else f"for {name} in range({draw(ranges)}):"
            lines += [
                head,
                textwrap.indent(draw(blocks(depth - 1, in_loop or kind == "for", is_generator)), "    "),
            ]
            if draw(st.booleans()):
                lines += ["else:", textwrap.indent(draw(blocks(depth - 1, in_loop, is_generator)), "    ")]
            continue
        view = f"row = {draw(st.sampled_from(['table[n % 2]', 'table[:, 1]', 'row_of(table, k=n)']))}"
        remake = "table = local_array((2, p.width + 1), np.int64)"
        choices = {
            "assign": [f"{name} = {one}", f"{name} = BYTES[n % 4]", "a, b = b, a"],
            "emit": [f"emit(out, {one})", f"emit(out, BYTES[0] - {name} + 0.0 if {name} < 9 else 0.5)"],
            "cell": [f"table[n % 2, 1] = {one}", remake],
            "view": [f"{view}\nrow[1] = {one}", f"{view}\nemit(out, row[1])"],
            "jump": [f"if ({one}) % 3 == 0:\n    {jump}" for jump in ("break", "continue")],
            "yield": ["yield"],
            "rare": [
                f"{view}\n{remake}\ntable[0, 1] = row[1] + 1",
                f"if ({one}) % 4:\n    late = {name}\nemit(out, late)",
                f"emit(out, perhaps({name}))",
                f"table[0, 1] = {name} / 2",
                f"{name} = np.uint64({name})",
            ],
        }
        lines.append(draw(st.sampled_from(choices[kind])))
    return "\n".join(lines)


@st.composite
def kernel_programs(draw):
    is_generator = draw(st.booleans())
    body = draw(blocks(2, False, is_generator)) + "\nyield" * is_generator
    body += "\nemit(out, a)\nemit(out, b)\nemit(out, c)\nemit(out, table[0, 1] + table[1, 1])\n"
    header = "".join(
        line for line in HEADER.splitlines(True) if not (is_generator and ("inner" in line or "less" in line))
    )
    return header + textwrap.indent(body, "    ") + (CHAINS if is_generator else SWEEP)


def by_plain_python(bound, indices):
    """What the user's own function emits for these items or lanes, or the class of what it raises."""
    out = Out(bound, "")
    try:
        with np.errstate(over="raise"):
            for index in indices:
                if inspect.isgenerator(steps := bound.functions[0](index, plain_params(bound), out)):
                    list(steps)
    except (FloatingPointError, OverflowError):
        return OverflowError
    except UnboundLocalError:
        return UnboundLocalError
    return [value for (value,) in out._outcome.records]
