"""What is proved of a loop's length holds, and the usual loops are proved."""

import random

import numpy as np
import pytest

pytest.importorskip("cuda.core")

from pausing import STATE
from ptx_interpreter import Interpreter
from slicewise.kernels.ptx.bounds import cost
from slicewise.kernels.ptx.bounds.cost import CostBound
from slicewise.kernels.ptx.bounds.outline import outline_of
from slicewise.kernels.ptx.flow import Graph
from slicewise.kernels.ptx.parser import parse
from slicewise.kernels.ptx.printer import to_text
from slicewise.kernels.ptx.syntax import code
from slicewise.kernels.ptx.toolchain import compile_to_ptx

GRID, BLOCK, ENDLESS = (2, 1, 1), (3, 1, 1), 400
TURN = "h = h * h + out[h & 7];"
KERNEL = """extern "C" __global__ void loops(unsigned* out, int n, int m) {{
    int me = blockIdx.x * blockDim.x + threadIdx.x, all = gridDim.x * blockDim.x;
    unsigned h = me;
    {}
    out[8 + me] = h;
}}"""


class Counted:
    """A kernel that counts the turns of its loops, as the compiler has left them, and gives up past `ENDLESS`."""

    def __init__(self, body):
        module = parse(compile_to_ptx(KERNEL.format(body), "loops.cu", 75))
        graph = Graph(kernel := module.functions["loops"])
        count, address, is_over = (kernel.register(kind) for kind in ("b32", "b64", "pred"))
        (counting,) = code(f"add.u32 {count}, {count}, 1")
        for loop in graph.loops():
            graph.blocks[loop.head].insert(0, counting)
        self.bound = CostBound(outline_of(graph, lambda one: one is counting)[0], BLOCK)
        noting = code(f"""mov.u64 {address}, {STATE + 128}; red.global.max.u32 [{address}], {count}
            setp.ge.u32 {is_over}, {count}, {ENDLESS}; @{is_over} ret""")
        counted = (new for one in graph.statements() for new in (one, *(noting if one is counting else ())))
        kernel.body = [*code(f"mov.u32 {count}, 0"), *counted]
        self._ptx = to_text(module)

    def proved(self, n, m):
        return self.bound.of_launch(arguments(n, m), GRID)

    def taken(self, n, m):
        machine = Interpreter()
        machine.map(STATE, 132)
        machine.write(STATE, np.arange(3, 11, dtype=np.uint32).tobytes())
        machine.launch(machine.load(self._ptx), "loops", GRID, BLOCK, 0, arguments(n, m))
        return int(machine.read(STATE + 128, 4).view(np.uint32)[0])


def arguments(n, m):
    return np.uint64(STATE).tobytes(), np.int32(n).tobytes(), np.int32(m).tobytes()


@pytest.mark.parametrize(
    "head",
    [
        "for (int i = 0; i < n; i++)",
        "for (int i = n; i > 0; i--)",
        "for (size_t i = me; i < n; i += all)",
        "for (int i = me * n; i <= me * n + n - 1; i += 4)",
        "for (int i = max(0, me - m); i < min(n, me + m); i++)",
        "for (unsigned* p = out + me; p != out + me + n; p++)",
        "for (int i = 1; i <= n; i *= 2)",
        "for (long long i = 0; (int)i < n; i = (int)((unsigned)i + 1))",
        "for (int i = n / 2; i > 0; i /= 2)",
        "for (unsigned e = out[0] << 28; e; e >>= 1)",
        "for (int i = 0; i < (out[0] & 7); i++)",
        "for (int i = 0; i < n && h != 77; i++)",
        "for (int i = 0; i < m; i++) for (int j = 0; j <= i; j++)",
        "for (int k = 2; k <= n; k *= 2) for (int j = k / 2; j; j >>= 1)",
    ],
)
def test_a_usual_loop_is_bounded_within_a_few_times_its_length(head):
    kernel = Counted(f"{head} {TURN}")
    assert (taken := kernel.taken(103, 9)) <= kernel.proved(103, 9) <= 3 * taken + 4


@pytest.mark.parametrize(
    "head",
    [
        "for (int i = 0; i < out[0]; i++)",
        "for (unsigned i = me; i != m - 6; i++)",
        "for (unsigned i = 0; i != n; i += 2)",
        "for (unsigned char i = 0; i < 3 * n; i++)",
        "for (unsigned i = me; i < n; i *= 2)",
        "for (int e = -n; e; e >>= 1)",
        "for (long long i = 0; i < n * (1ll << 32); i = (int)((unsigned)i + 1))",
        "for (long long i = 0; i < n; i += (long long)me << 32 | 1)",
        "for (int i = 0; i < n; i += me)",
        "for (int i = 0; i < n; i++) if (h & 1) i--; else",
    ],
)
def test_a_loop_that_may_run_on_is_not_taken_for_short(head):
    assert Counted(f"{head} {TURN}").proved(103, 9) > 2**28


def test_the_loops_within_the_sine_and_its_kin_are_bounded():
    body = "for (int i = 0; i < n; i++) { float x = sinf(h); h += 9 * (sinf(x * h) + cosf(i * x) + tanf(h + x)); }"
    assert Counted(body).proved(10, 0) < 1000


def test_arguments_that_keep_changing_share_a_few_proofs(monkeypatch):
    kernel, proofs, most_turns = Counted(f"for (int i = m; i < n; i++) {TURN}"), [], cost.most_turns
    monkeypatch.setattr(cost, "most_turns", lambda *given: proofs.append(1) or most_turns(*given))
    proved = {n: kernel.proved(n, 2) for n in range(1000)}
    assert len(proofs) < 40 and all(kernel.taken(n, 2) <= proved[n] <= n for n in (100, 511, 512, 999))


def random_loops(chance, depth=0):
    def term(level=0):
        leaves = [
            "n",
            "m",
            "me",
            "all",
            "out[1]",
            str(chance.randint(0, 12)),
            *(f"i{one}" for one in range(depth)),
        ]
        if level == 2 or chance.random() < 0.5:
            return chance.choice(leaves)
        forms = "{}+{}; {}-{}; {}*{}; {}&{}; {}|{}; min((int){},(int){}); max((int){},(int){})"
        forms += (
            "; {}/3; {}%5; {}>>1; {}&~3; (unsigned){}; (short){}; (unsigned char){}; h&1?{}:{}; n>m?{}:{}"
        )
        return f"({chance.choice(forms.split('; ')).format(term(level + 1), term(level + 1))})"

    name, kind = f"i{depth}", chance.choice(["int", "int", "unsigned", "long long", "size_t", "signed char"])
    tests, steps = chance.choice(
        [("< <= !=", "++ +=3 +=all +=m *=2 <<=2"), ("> >= !=", "-- -=4 -=m /=2 >>=1"), ("< > !=", "++ --")]
    )
    test, step = chance.choice(tests.split()), chance.choice(steps.split())
    if step == "+=3" and kind in ("long long", "size_t"):
        step = f"=({chance.choice(['int', 'unsigned'])})((unsigned){name}+3)"
    head = f"for ({kind} {name} = {term()}; {name} {test} {term()}; {name}{step})"
    extras = [
        "",
        "",
        f"if ({term()} > {name}) continue;",
        f"if (h == 5) {name} += {term()};",
        "if (h % 9 == 1) break;",
    ]
    inner = random_loops(chance, depth + 1) if depth < 2 and chance.random() < 0.3 else ""
    guard = f"if ({term()} < {term()}) " if chance.random() < 0.3 else ""
    return f"{guard}{head} {{ {TURN} {chance.choice(extras)} {inner} }}"


def check_random_loops(seed):
    """Returns how many of its launches were proved to be short."""
    chance, short = random.Random(seed), 0
    kernel = Counted(source := random_loops(chance))
    for _ in range(6):
        n, m = (chance.choice([0, 1, 2, 5, 17, 40, 130, -1, -7, 2**31 - 2, -(2**31)]) for _ in "nm")
        if (proved := kernel.proved(n, m)) < ENDLESS:
            assert kernel.taken(n, m) <= proved, (source, n, m)
            short += 1
    return short


def test_no_random_loop_takes_more_turns_than_were_proved():
    assert sum(map(check_random_loops, range(40))) > 40
