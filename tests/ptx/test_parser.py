"""PTX is read and written back without loss, or refused."""

import random
import re

import pytest

pytest.importorskip("cuda.core")

from pausing import shipped_ptx
from slicewise.kernels import WorkloadError
from slicewise.kernels.ptx.assembler import assemble
from slicewise.kernels.ptx.parser import parse
from slicewise.kernels.ptx.printer import to_text
from slicewise.kernels.ptx.rounding.cubins import machine_code
from slicewise.kernels.ptx.syntax import Instruction, Label, Source

HEAD = ".version 8.0\n.target sm_75\n.address_size 64\n"


@pytest.mark.parametrize("architecture", [pytest.param(61, marks=pytest.mark.slow), 90])
def test_what_is_written_back_assembles_to_the_same_machine_code(architecture):
    ptx = shipped_ptx(architecture)
    plain = re.sub(r"^\s*\.(loc|file)\s.*", "", ptx, flags=re.MULTILINE)
    assert sorted(machine_code(assemble(to_text(parse(ptx)), architecture))) == sorted(
        machine_code(assemble(plain, architecture))
    )


def test_names_in_nested_scopes_stay_apart_and_lines_are_kept():
    body = "{ .reg .pred p; bra L; L: } { .reg .b32 p; L: mov.u32 p, -1; }"
    module = parse(
        f'{HEAD}.global .s8 a[3] = {{-1, 2}};\n.entry k() {{\n.loc 1 7 0\n{body} }}\n.file 1 "a.cu"'
    )
    kernel = module.functions["k"]
    assert module.variables[0].initial == ("-1", "2") and kernel.registers == {"p$2": "pred", "p$3": "b32"}
    assert kernel.body == [
        Instruction("bra", ("L$2",)),
        Label("L$2"),
        Label("L$3"),
        Instruction("mov.u32", ("p$3", "-1")),
    ]
    assert kernel.body[0].source == Source("a.cu", 7)


def test_any_mutation_is_refused_or_is_written_back_as_it_was_read():
    chance, outcomes = random.Random(0), []
    functions = re.findall(r"^\.(?:visible|func).*?^}", shipped_ptx(75), re.MULTILINE | re.DOTALL)
    for _ in range(400):
        tokens = re.findall(
            r"\s+|[\w$%]+|.", HEAD + chance.choice([one for one in functions if len(one) < 6000])
        )
        for _ in range(chance.randint(1, 2)):
            at = chance.randrange(len(tokens))
            tokens[at : at + chance.randint(0, 3)] = chance.choices(
                [*tokens, *'{}[]();:@!"\0é'], k=chance.randint(0, 2)
            )
        try:
            module = parse("".join(tokens))
        except WorkloadError:
            outcomes.append("refused")
        else:
            assert parse(to_text(module)) == module
            outcomes.append("read")
    assert outcomes.count("refused") > 50 < outcomes.count("read")
