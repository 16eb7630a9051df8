"""Without nvcc, a program has the sizes and constants that nvcc gives it, or is refused."""

import re
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

pytest.importorskip("cuda.core")

from cpp_programs import HEADERS, program
from slicewise.kernels import WorkloadError
from slicewise.kernels.cpp import nvrtc, system_macros
from slicewise.kernels.cpp.format_2.compiling import compile_as_released
from slicewise.kernels.cpp.program import read_program

pytestmark = [
    pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc"),
    pytest.mark.slow,
    pytest.mark.main_use,
]
SEEDS = range(1000, 1160)
MAIN = "int main() {}\n"
STANDARD = Path(nvrtc.__file__).with_name("standard.h").read_text("utf-8")
ALL_HEADERS = "".join(f"#include <{name}>\n" for name in nvrtc.HEADERS)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="some of the headers are those of Linux")


def nvcc(folder, source, *options):
    (folder / "k.cu").write_text(source)
    command = ["nvcc", "-w", "-arch=compute_75", "--expt-relaxed-constexpr", *options, "k.cu", "-o", "out"]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert not ended.returncode, ended.stderr + ended.stdout
    return (folder / "out").read_text()


def without_nvcc(source, compiler=nvrtc.compile_device_code, after=""):
    return compiler(read_program(source, Path(), {}, [], []), after, 75).decode()


def constants(ptx):
    """What each kernel stores."""
    kernels = re.findall(r"(?s)\.entry (\w+)\((.*?)\n}", ptx)
    return {
        name: re.findall(r"(?:mov\.\w+\s+%\w+|st\.\S+\s+\S+), (-?\d\w*);", body) for name, body in kernels
    }


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    source = HEADERS + "".join(map(program, SEEDS)) + MAIN
    found = constants(nvcc(tmp_path_factory.mktemp("nvcc"), source, "-ptx"))
    assert all(len(found[f"k{seed}"]) == 1 for seed in SEEDS)
    return found


def outcomes(compiler, expected):
    for seed in SEEDS:
        try:
            ptx = without_nvcc(HEADERS + program(seed) + MAIN, compiler, f"__device__ auto kept = k{seed};")
            yield seed, "right" if constants(ptx)[f"k{seed}"] == expected[f"k{seed}"] else "wrong"
        except WorkloadError:
            yield seed, "refused"


def test_random_programs_have_nvccs_constants_or_are_refused(expected):
    found = dict(outcomes(nvrtc.compile_device_code, expected))
    assert [program(seed) for seed in SEEDS if found[seed] == "wrong"] == []
    assert list(found.values()).count("right") > len(SEEDS) // 2


def test_they_find_the_faults_of_format_2s_reading(expected):
    assert "wrong" in (outcome for _, outcome in outcomes(compile_as_released, expected))


@on_linux
def test_no_macro_of_the_system_can_pass_for_undefined(tmp_path):
    names = set(re.findall(r"(?m)^#define (\w+)", nvcc(tmp_path, ALL_HEADERS, "-E", "-Xcompiler", "-dM")))
    assert len(names) > 1000
    tests = [
        f'extern "C" __global__ void is_{name}(int* out) {{\n#ifdef {name}\n*out = 1;\n#endif\n}}\n'
        for name in sorted(names)
        if not system_macros.is_unknown(name)
    ]
    found = constants(without_nvcc(ALL_HEADERS + "".join(tests)))
    assert [name for name, stored in found.items() if stored != ["1"]] == []


@on_linux
def test_what_stands_in_for_the_standard_library_has_nvccs_types_and_values(tmp_path):
    limits = [
        f"{kind}_{end}"
        for kind in ["SCHAR", "CHAR", "SHRT", "INT", "LONG", "LLONG", "INT8", "INT16", "INT32"]
        for end in ("MIN", "MAX")
    ]
    limits += [f"U{kind}_MAX" for kind in ["CHAR", "SHRT", "INT", "LONG", "LLONG", "INT8", "INT16", "INT32"]]
    macros = [*limits, "CHAR_BIT", *re.findall(r"(?m)^#define ((?!SLICEWISE|CUDA|PRI)[A-Z]\w+) ", STANDARD)]
    values = [*macros, *(f"{name}(1)" for name in re.findall(r"#define (\w+_C)\(", STANDARD))]
    values += [
        f"{name}[sizeof({name}) - 2] + sizeof({name})" for name in re.findall(r"#define (PRI\w+)", STANDARD)
    ]
    kinds = product(("", "u"), ("", "_fast", "_least"), (8, 16, 32, 64))
    types = [f"{sign}int{kind}{bits}_t" for sign, kind, bits in kinds]
    types += [
        "intptr_t",
        "uintptr_t",
        "intmax_t",
        "uintmax_t",
        "size_t",
        "ptrdiff_t",
        "ssize_t",
        "uint",
        "ulong",
        "ushort",
        "float_t",
        "std::uint64_t",
    ]
    numbers = "1", "1.f", "1.0", "1L"
    calls = [
        f"{name}({x})" for name in re.findall(r"_OF_ONE\(((?!name)\w+)\)", STANDARD) for x in numbers[:3]
    ]
    pairs = ["pow", *re.findall(r"_OF_TWO\(((?!name)\w+)\)", STANDARD)]
    calls += [f"{name}({x}, {y})" for name in pairs for x, y in product(numbers[:3], repeat=2)]
    calls += [f"{name}({x})" for name in ("abs", "std::abs", "std::sqrt") for x in numbers]
    calls += [
        f"{name}({x})" for name in ("isnan", "std::isinf", "signbit", "std::isnormal") for x in numbers[1:3]
    ]
    calls += [
        "min(1, 1u)",
        "max(1.f, 1.0)",
        "min(1L, 1UL)",
        "fma(1.f, 1, 1.f)",
        "ldexp(1, 1)",
        "ldexp(1.f, 1)",
    ]
    basic = ["bool", "char", "signed char", "unsigned char", "float", "double"]
    basic += [
        f"{sign} {kind}" for sign in ("signed", "unsigned") for kind in ("short", "int", "long", "long long")
    ]
    source = ALL_HEADERS + "template <class T> struct Code;\n"
    source += "".join(
        f"template <> struct Code<{kind}> {{ enum {{ n = {n} }}; }};\n" for n, kind in enumerate(basic)
    )
    facts = [f"(double)({one})" for one in values]
    facts += [f"Code<{one}>::n" for one in (*types, *(f"decltype({one})" for one in (*values, *calls)))]
    source += "".join(
        f'extern "C" __global__ void k{n}(double* out) {{ *out = {one}; }}\n' for n, one in enumerate(facts)
    )
    ours, theirs = constants(without_nvcc(source)), constants(nvcc(tmp_path, source, "-ptx"))
    assert all(theirs.values()) and len(theirs) == len(facts)
    assert [one for n, one in enumerate(facts) if ours[f"k{n}"] != theirs[f"k{n}"]] == []
