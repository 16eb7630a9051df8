"""Random generator functions from the grammar that Slicewise supports, and plain Python as their oracle."""

import itertools
import textwrap

import numpy as np
from hypothesis import strategies as st
from slicewise.kernels.python.interpreter.outputs import Out, plain_params

VARIABLES = ["a", "b", "c"]
HEADER = """\
import numpy as np
from slicewise.kernels import Chains, below, emit, local_array, random_stream
"""
FOOTER = """
workload = Chains(main, lanes=5, records={"tag": np.int64, "value": np.int64}, emits=256)
"""

atoms = st.sampled_from(
    [*VARIABLES, "1", "7", "pair[0]", "pair[1][1]", "cells[a % 3]", "below(rng, 9)", "below(own, 9)"]
)
values = st.builds("({} {} {} + {}) % 23".format, atoms, st.sampled_from("+*-"), atoms, st.integers(0, 5))
tests = st.builds("{} % {} == 0".format, values, st.integers(2, 3))
ranges = st.sampled_from(["3", "a % 3", "1, b % 4", "4, 0, -2", "0, 3, 1 + c % 2", "0"])


@st.composite
def blocks(draw, depth, in_loop, helpers, returns):
    kinds = ["yield", "yield", "assign", "emit", "emit", "other"]
    kinds += (
        ["if", "for", "while"] * (depth > 0)
        + ["jump"] * 2 * in_loop
        + ["return"]
        + ["helper"] * bool(helpers)
    )
    lines = []
    for kind in draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=4)):
        name = draw(st.sampled_from(VARIABLES))
        if kind in ("if", "for", "while"):
            body = draw(blocks(depth - 1, in_loop or kind != "if", helpers, returns))
            if kind == "while":
                lines.append(f"n{depth} = 0")
                body = f"n{depth} += 1\n{body}"
            head = {
                "if": f"if {draw(tests)}:",
                "for": f"for {draw(st.sampled_from([name, '_']))} in range({draw(ranges)}):",
                "while": f"while n{depth} < 1 + {name} % 2:",
            }
            lines += [head[kind], textwrap.indent(body, "    ")]
            if draw(st.booleans()):
                lines += [
                    "else:",
                    textwrap.indent(draw(blocks(depth - 1, in_loop, helpers, returns)), "    "),
                ]
        elif kind in ("jump", "return"):
            jump = draw(st.sampled_from(["break", "continue"])) if kind == "jump" else returns
            lines += [f"if {draw(tests)}:", f"    {jump}"]
        elif kind == "helper":
            call = f"yield from {draw(st.sampled_from(helpers))}({draw(atoms)}, cells, rng, own, out=out)"
            lines.append(draw(st.sampled_from([call, f"{name} = {call}", f"{name} += {call}"])))
        else:
            other = [
                f"cells[{name} % 3] = {draw(values)}",
                f"pair = {name}, (True, {draw(values)})",
                "a, b = b, a",
            ]
            simple = {
                "assign": f"{name} = {draw(values)}",
                "emit": f"emit(out, {len(lines)}, {draw(values)})",
            }
            lines.append(simple.get(kind, "yield" if kind == "yield" else draw(st.sampled_from(other))))
    return "\n".join(lines)


@st.composite
def programs(draw):
    def function(head, opening, body, closing):
        return f"def {head}:\n" + textwrap.indent("\n".join([opening, body, closing]), "    ") + "\n"

    source, helpers = HEADER, []
    for name in ("inner", "outer")[: draw(st.integers(0, 2))]:
        body = draw(blocks(1, False, tuple(helpers), "return a + b"))
        source += function(
            f"{name}(a, cells, rng, own, out, c=3)", "b, pair = 2, (a, (False, 4))", body, "yield\nreturn b"
        )
        helpers.append(name)
    opening = (
        "a, b, c, pair = lane, 2, 3, (1, (False, 4))\ncells = local_array(3, np.int64)\n"
        "rng = random_stream(5, lane)\nown = random_stream(6, out)"
    )
    body = draw(blocks(3, False, tuple(helpers), "return"))
    return source + function("main(lane, p, out)", opening, body, "yield\nemit(out, 9, a + b + c)") + FOOTER


def by_plain_python(bound, lane):
    """The records of each step of the generator itself."""
    out = Out(bound, lane)
    out._stream[1], records = lane, out._outcome.records
    generator = bound.functions[0](lane, plain_params(bound), out)
    with np.errstate(over="ignore"):
        return [[records.pop(0) for _ in range(len(records))] for _ in itertools.chain(generator, [None])]
