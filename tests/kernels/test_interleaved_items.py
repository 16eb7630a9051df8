"""The indices of a strip are interleaved, and still compute what they did one after another."""

import random

import numpy as np
import pytest
from ptx_interpreter import Interpreter
from slicewise.kernels.ptx.parser import parse
from slicewise.kernels.ptx.printer import to_text
from slicewise.kernels.python.compiler.cuda.interleaving import interleave
from slicewise.kernels.python.compiler.cuda.products import share_products

INDICES, OWN_CELLS, THREADS = 3, 3, 8
THREAD_BYTES = 4 * (INDICES * OWN_CELLS + 1)


def kernel_of(*indices):
    """Each thread has a few cells for each index, and one that all its indices may change atomically."""
    return f"""
        .version 7.0
        .target sm_75
        .address_size 64
        .visible .entry strip(.param .u64 cells) {{
            .reg .pred %p; .reg .b32 %r<5>; .reg .b64 %own;
            ld.param.u64 %own, [cells]; mov.u32 %r0, %tid.x; mad.wide.u32 %own, %r0, {THREAD_BYTES}, %own;
            mov.u32 %r1, 1; mov.u32 %r2, 2; mov.u32 %r3, 3;
            pmevent 0; {" pmevent 1; ".join(indices)} pmevent 2;
            mad.lo.u32 %r0, %r0, 7, %r1; red.global.add.u32 [%own+{THREAD_BYTES - 4}], %r0;
            ret;
        }}"""


def interleaved(ptx):
    module = parse(ptx)
    interleave(module.functions["strip"])
    return to_text(module)


def random_index(rng, index):
    lines = []
    for line in range(count := rng.randint(4, 12)):
        a, b, c = (f"%r{rng.randrange(4)}" for _ in range(3))
        cell = f"[%own+{4 * (index * OWN_CELLS + rng.randrange(OWN_CELLS))}]"
        later = f"L{index}_{rng.randint(line + 1, count)}"
        choices = [
            f"ld.global.u32 {a}, {cell};",
            f"st.global.u32 {cell}, {a};",
            f"mad.lo.u32 {a}, {b}, 13, {c};",
            f"ld.global.u32 %r4, {cell}; xor.b32 {a}, {b}, %r4;",
            f"atom.global.exch.b32 {a}, [%own+{THREAD_BYTES - 4}], {b};",
            f"setp.lt.u32 %p, {a}, {b}; @{rng.choice(['', '!'])}%p bra {later};",
            f"setp.lt.u32 %p, {a}, {b}; @%p bra L{index}_{line + 1}; st.global.u32 {cell}, {c}; bra {later};",
        ]
        lines.append(f"L{index}_{line}: {rng.choice(choices)}")
    return " ".join([*lines, f"L{index}_{count}:"])


def cells_after(ptx, seed):
    machine, size = Interpreter(), THREADS * THREAD_BYTES
    machine.write(cells := machine.allocate(size), np.random.default_rng(seed).bytes(size))
    machine.launch(machine.load(ptx), "strip", (1, 1, 1), (THREADS, 1, 1), 0, [cells.to_bytes(8, "little")])
    return bytes(machine.read(cells, size))


def without_marks(ptx):
    return ptx.replace("pmevent 0;", "").replace("pmevent 1;", "").replace("pmevent 2;", "")


def accesses(ptx):
    found = parse(ptx).functions["strip"].instructions()
    return [one.operation for one in found if one.operation == "bra" or one.opcode[2:].startswith(".global")]


def test_random_strips_leave_the_same_cells():
    for seed in range(150):
        rng = random.Random(seed)
        ptx = kernel_of(*(random_index(rng, index) for index in range(INDICES)))
        assert "bra" not in accesses(changed := interleaved(ptx))
        assert cells_after(changed, seed) == cells_after(without_marks(ptx), seed), seed


def updating(index, then=""):
    cell = f"[%own+{4 * index}]"
    return f"""setp.eq.u32 %p, %r0, 0; @%p bra end{index};
        again{index}: ld.global.u32 %r{index + 1}, {cell}; st.global.u32 {cell}, %r{index + 1}; {then} end{index}:"""


def test_all_loads_come_before_the_first_store_though_each_is_behind_a_branch():
    assert accesses(interleaved(kernel_of(*map(updating, range(3))))) == ["ld"] * 3 + ["st"] * 3


@pytest.mark.parametrize("obstacle", ["@%p bra again1;", "bar.sync 0;", "@%p ret;"])
def test_a_strip_with_more_than_forward_branches_keeps_its_order(obstacle):
    changed = interleaved(kernel_of(updating(0), updating(1, obstacle)))
    assert [one for one in accesses(changed) if one != "bra"] == ["ld", "st"] * 2 and "pmevent" not in changed


def test_a_shared_product_is_hidden_and_keeps_its_value():
    sums = " ".join(f"add.s64 %sum, %product, {n}; st.global.u64 [%own+{8 * n}], %sum;" for n in range(4))
    ptx = without_marks(
        kernel_of(f".reg .b64 %sum, %product; mul.lo.s64 %product, %own, 25214903917; {sums}")
    )
    share_products((module := parse(ptx)).functions["strip"])
    assert "xor.b64" in to_text(module) and cells_after(to_text(module), 0) == cells_after(ptx, 0)
