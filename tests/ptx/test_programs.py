"""Programs as people write them must mean what they mean to nvcc, or be refused."""

import os
import shutil
import struct
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("cuda.core")

from slicewise.kernels import KernelPass, Simulation, WorkloadError
from slicewise.kernels.cpp import system_macros
from slicewise.kernels.cpp.compiling import compile_program
from slicewise.kernels.cpp.probe import CType, TypeProbe
from slicewise.kernels.cpp.program import read_program
from slicewise.kernels.cuda_kernels.compiling import compile_kernels
from slicewise.kernels.cuda_kernels.packing import Packer
from slicewise.kernels.cuda_kernels.values import normalised
from slicewise.kernels.declaration.workload import bind
from slicewise.tasks.planning.describe import as_begun

PATH = os.environ["PATH"]
MAIN = "\nint main() { mine<<<1, 1>>>(0); }"
ONE = "__device__ int f(float) { return 1; }\n"
TEMPLATE = "template <class T> __device__ int f() { return 1; }\n"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the macros are those of GCC")


@pytest.fixture(autouse=True)
def no_programs_on_the_path(monkeypatch):
    monkeypatch.setenv("PATH", "")


@pytest.fixture(params=[pytest.param(PATH, marks=[pytest.mark.slow, pytest.mark.main_use], id="nvcc")])
def with_nvcc(request, monkeypatch, no_programs_on_the_path):
    monkeypatch.setenv("PATH", request.param)
    if not shutil.which("nvcc"):
        pytest.skip("there is no nvcc")


def compiled(source, architecture=75, options=(), is_of_format_2=False):
    (probe := TypeProbe()).name_of("mine")
    program = replace(read_program(source, Path(), {}, [], options), is_of_format_2=is_of_format_2)
    return compile_program(program, probe, architecture)


def value_of(expression, before, after=MAIN, **how):
    source = f"{before}\n__global__ void mine(int* out) {{ *out = {expression}; }}{after}"
    kernel = compiled(source, **how).module.functions["_Z4minePi"]
    (move,) = (one for one in kernel.instructions() if one.operation == "mov")
    return int(move.operands[1])


@pytest.mark.parametrize(
    ("expression", "before"),
    [
        ("f<int>()", TEMPLATE + "#define FOR(T) template <> __device__ int f<T>()\nFOR(int) { return 2; }"),
        ("f<int>()", TEMPLATE + "template <> int f<int>() { return 2; }"),
        ("f(1.0)", ONE + "#define API(T) __device__ T\nAPI(int) f(double) { return 2; }"),
        ("f(1.0)", ONE + "#define g f\n__device__ int g(double) { return 2; }"),
        (
            "f(1.0)",
            ONE + "#if A\n__device__ int g(double) {\n#else\n__device__ int f(double) {\n#endif\nreturn 2; }",
        ),
        ("f()", "__device__ int f();\nint f() { return 2; }"),
        (
            "A<int>::n",
            "template <class T> struct A { static const int n = 1; };\n"
            "#define FOR(T) template <> struct A<T>\nFOR(int) { static const int n = 2; };",
        ),
    ],
    ids=range(7),
)
def test_no_overload_or_specialisation_is_lost(expression, before):
    assert value_of(expression, before) == 2


@pytest.mark.parametrize(
    ("before", "size"),
    [
        ("using T = int; struct A { int (a); T (*b); T (&c)[2]; __builtin_align__(8) char d; };", 32),
        (
            "struct B { int a; char b; B() {} }; struct A : B { char c; };",
            8 if sys.platform == "linux" else 12,
        ),
        ('_Pragma("pack(1)")\nvoid host();\nstruct A { char a; int b; };', 5),
        ("void host() {\n/* # */ #define N 3\n}\nusing A = char[N];", 3),
        ("\ufeff#define N \\\r\n 3\r\nusing A = char[N];", 3),
        ("enum class E : uint8_t {}; constexpr uint64_t N = uint64_t(1) << 2; using A = E[N];", 4),
        ("#ifdef __APPLE__\ntypedef unsigned uint;\n#endif\nusing A = uint;", 4),
        ("#include <cuComplex.h>\nusing A = cuComplex;", 8),
    ],
    ids=range(8),
)
def test_a_type_keeps_its_size(before, size):
    assert value_of("sizeof(A)", before) == size


@on_linux
def test_conditions_go_as_with_the_hosts_compiler():
    before = """
    #if __linux__ && defined(__GNUC__) && defined(__NVCC__) && !defined(_WIN32) && !defined(__CUDACC_RTC__)
    #define N 2
    #endif"""
    assert value_of("N", before) == 2


def test_mathematics_on_integers_and_mixed_types_is_in_double():
    calls = "pow(1.f, 2)", "std::pow(2, 1.f)", "pow(2, 2)", "fmax(1.f, 0)", "std::sqrt(2)", "fma(1.f, 2, 3)"
    assert value_of(" + ".join(f"sizeof({one})" for one in calls), "#include <cmath>") == 8 * len(calls)
    own = "struct A { __device__ char pow(int); };\n__device__ short pow(A, int);"
    assert value_of("sizeof(pow(1.f, 1.f)) + sizeof(A().pow(1)) + sizeof(pow(A(), 1))", own) == 7


def test_a_source_for_cupy_needs_no_marks():
    assert value_of("A().n + f()", "struct A { int n; A() : n(7) {} };\nint f() { return 1; }", after="") == 8


def test_a_source_for_cupy_may_have_its_own_integers():
    assert value_of("sizeof(uint64_t)", "typedef unsigned long long uint64_t;", after="") == 8


@pytest.mark.slow
def test_the_parts_of_cub_need_no_nvcc():
    before = "#include <cub/block/block_reduce.cuh>"
    assert value_of("sizeof(cub::BlockReduce<uint64_t, 64>::TempStorage) > 0", before) == 1


def test_on_windows_pi_may_be_missing_so_only_its_true_value_may_stand_in(monkeypatch):
    monkeypatch.setattr(system_macros, "sys", SimpleNamespace(platform="win32"))
    guarded = "#ifndef M_PI\n#define M_PI {}\n#endif"
    assert value_of("sizeof(M_PI)", guarded.format("3.14159265358979323846")) == 8
    with pytest.raises(WorkloadError, match="make of M_PI"):
        value_of("sizeof(M_PI)", guarded.format("3.14159f"))


@pytest.mark.parametrize(
    "before",
    [
        "#define FLT_MAX 1\n#include <cfloat>",
        "#define NDEBUG\n#include <cooperative_groups.h>",
        "#define JOIN(a, b) a##b\n#if JOIN(DBL_, DIG)\n#endif",
        "#if __has_include(<optional>)\n#endif",
    ],
)
def test_a_directive_that_the_systems_headers_could_affect_is_refused(before):
    with pytest.raises(WorkloadError, match="depends on what the system's compiler and headers make of"):
        value_of("1", before)


@pytest.mark.skipif(sys.platform == "win32", reason="NULL is an int there")
def test_null_is_a_long_and_plain_text_is_utf_8():
    before = "__device__ int f(int) { return 1; }\n__device__ int f(long) { return 2; }"
    assert value_of('100 * f(NULL) + 10 * sizeof(NULL) + sizeof("\u00e9")', before) == 283


def test_ndebug_turns_assertions_off():
    before = "__device__ int f() { int calls = 1; assert(++calls); return calls; }"
    assert (value_of("f()", before), value_of("f()", before, options=["-DNDEBUG"])) == (2, 1)


# What only nvcc can tell, with its answer.
FOR_NVCC = [
    (
        "#include <numeric>\nconstexpr int f(int n) { return n; }\n"
        "constexpr int f(long n) { return std::lcm(n, 6L); }\nconstexpr int N = f(35L);",
        210,
    ),
    ("#include <cfloat>\n#if DBL_MAX_10_EXP >= 308\n#define N 8\n#else\n#define N 4\n#endif", 8),
    ("#include <string>\nstruct A { int a; std::string name() const; };\n#define N sizeof(A)", 4),
    (
        '#include <cstdio>\n__device__ char f(long);\nint f(int) { return puts(""); }\n#define N sizeof(f(1))',
        4,
    ),
    ("#include <complex>\n#define N sizeof(std::complex<float>)", 8),
    ('#define N 3\n#pragma push_macro("N")\n#undef N\n#define N 4\n#pragma pop_macro("N")', 3),
    ("struct E {};\nstruct A { [[no_unique_address]] E e; int i; };\n#define N sizeof(A)", 4),
    ("#define N L'\u00e9'", 233),
    ('#define N sizeof("\\u00e9")', 3),
]


@pytest.mark.parametrize(("before", "value"), FOR_NVCC, ids=range(len(FOR_NVCC)))
def test_what_needs_nvcc_is_refused_without_it(before, value):
    with pytest.raises(
        WorkloadError, match=r"(?s)nvcc: It is not on the path.*NVRTC: source.cu\(.*CUDA Toolkit"
    ):
        value_of("N", before)


@pytest.mark.parametrize(("before", "value"), FOR_NVCC, ids=range(len(FOR_NVCC)))
def test_nvcc_compiles_the_whole_program(with_nvcc, before, value):
    assert value_of("N", before) == value


def test_nvcc_is_given_macros_and_headers_as_by_its_user(with_nvcc, tmp_path):
    (tmp_path / "near.h").write_text("#define M 10\n")
    before = "#if __has_include(<near.h>)\n#include <near.h>\n#else\n#define M 0\n#endif\n"
    before += "__device__ int f() { int calls = 1; assert(++calls); return calls; }"
    assert value_of("M + f()", f"#include <cassert>\n{before}", options=["-DNDEBUG", f"-I{tmp_path}"]) == 11
    with pytest.raises(WorkloadError, match="-funsigned-char would be lost"):
        value_of("1", "", options=["-Xcompiler", "-Wall,-funsigned-char"])


def test_if_both_compilers_fail_both_errors_are_shown(with_nvcc):
    with pytest.raises(WorkloadError, match=r'(?s)With nvcc: source.cu\(3\).*"oops".*With NVRTC: .*"thread"'):
        value_of("oops", "\n#include <thread>")


def test_nvrtc_serves_a_card_or_a_source_that_nvcc_does_not(with_nvcc):
    assert compiled("__global__ void mine() {}").compiler.startswith("nvcc 1")
    assert (
        compiled("int f() { return 1; }\n__global__ void mine(int* out) { *out = f(); }").compiler[:5]
        == "NVRTC"
    )
    assert compiled("__global__ void mine() {}", 61).module.architecture == 61


def test_only_what_the_kernel_reaches_is_kept_under_names_that_last(with_nvcc):
    source = """namespace { __device__ int hidden; }
    __device__ int unused;
    __global__ void mine() { hidden++; }
    __global__ void other(cudaTextureObject_t t, float* out) { *out = tex1D<float>(t, unused); }"""
    first, second = (compiled(source).module for _ in range(2))
    assert [*first.functions] == ["_Z4minev"] and len(first.variables) == 1 and first == second
    assert {str(one.source) for one in first.functions["_Z4minev"].instructions()} == {"source.cu, line 3"}


X_MACRO = """template <class T> struct Weight { static const int value = 1; };
#define EACH(X) X(int, 2) X(float, 3)
#define WEIGHT(T, n) template <> struct Weight<T> { static const int value = n; };
EACH(WEIGHT)
void host() {}
"""


def test_a_campaign_that_a_release_began_keeps_its_meaning_and_is_told_where_that_is_in_doubt():
    assert value_of("Weight<float>::value", X_MACRO) == 3
    assert value_of("Weight<float>::value", X_MACRO, is_of_format_2=True) == 1
    kernel = "__global__ void mine(int* out) { *out = Weight<float>::value; }"
    (note,) = compiled(X_MACRO + kernel + MAIN, is_of_format_2=True).notes
    assert "may have read source.cu otherwise than nvcc does" in note.text


@pytest.mark.parametrize(
    "file", ["examples/fifth_powers.cu", "examples/wieferich.cu", "tests/released/programs_2_fields.cu"]
)
def test_the_examples_need_no_nvcc_and_mean_what_they_did(file):
    source = (
        (Path(__file__).parents[2] / file).read_text().replace("search", "mine").replace("walk(", "mine(")
    )
    assert compiled(source).module.functions and compiled(source, is_of_format_2=True).notes == []


def test_a_released_campaign_keeps_the_sizes_of_its_structs():
    source = """struct B { int a; char b; B() {} }; struct A : B { char c; };
    struct Named { int n; std::string name() const; };
    __global__ void mine(A* a, Named* named) {}"""
    launch = KernelPass("mine", source=source + MAIN, grid=1, block=1, args=lambda s, p: (s.a, s.named))
    bound = bind(Simulation([launch], state={"a": ("A", 1), "named": ("Named", 1)}, steps=1), {}, {})
    with pytest.raises(WorkloadError, match="CUDA Toolkit"):
        compile_kernels(bound.kernels, (7, 5))
    begun = as_begun(bound, SimpleNamespace(first_format=2))
    assert begun.state["a"].shape == (1, 12) and begun.declared_code() == bound.declared_code()
    assert compile_kernels(begun.kernels, (7, 5))[0].compiler.startswith("NVRTC")


def test_a_source_that_closes_pycudas_brace_is_explained():
    with pytest.raises(WorkloadError, match="PyCUDA puts a source within"):
        value_of("1", '}\n#include <cuda_fp16.h>\nextern "C" {', after="")


def test_an_option_gives_way_to_a_define_as_for_nvcc():
    assert value_of("N + M", "#define N 2\n#ifndef M\n#define M 0\n#endif", options=["-DN=5", "-DM=10"]) == 12


@pytest.mark.parametrize("header", ['"cuda_config.h"', "<settings.h>", "<settings>"])
def test_a_missing_header_is_not_passed_over(header):
    with pytest.raises(WorkloadError, match=f"(?s){header[1:-1]}.*`include`"):
        value_of("N", f"#include {header}\n#ifndef N\n#define N 1\n#endif")


def pack(value, wanted):
    return Packer(lambda array: 4096).pack(normalised(value, {}), wanted, "It")


@pytest.mark.parametrize(
    ("value", "wanted", "expected"),
    [
        (b"abc", CType("c", 1, 1, count=5), b"abc\0\0"),
        (np.array([b"ab", b"c"]), CType("c", 1, 1, count=4), b"abc\0"),
        ([[1, 2], [3, 4]], CType("i", 4, 4, count=4), struct.pack("<4i", 1, 2, 3, 4)),
        (np.float32(2), CType("?", 4, 4), struct.pack("<f", 2)),
        (np.array([1, 2], np.uint64), CType("?", 8, 8, count=2), struct.pack("<2Q", 1, 2)),
    ],
)
def test_a_value_is_packed(value, wanted, expected):
    assert pack(value, wanted) == expected


@pytest.mark.parametrize(
    ("value", "wanted", "said"),
    [
        (1e12, CType("?", 8, 8), "Give an integer"),
        ([1, 2], CType("?", 1, 1, count=8), "bytes of no type"),
        ([[1, 2], [3, 4]], CType("i", 4, 4, count=9), "do not fill"),
        (b"abc", CType("c", 1, 1, count=2), "given 3 bytes"),
        (10**400, CType("f", 8, 8), "too large"),
    ],
    ids=range(5),
)
def test_a_value_that_could_be_misread_is_refused(value, wanted, said):
    with pytest.raises(WorkloadError, match=said):
        pack(value, wanted)


def test_a_forgotten_member_is_not_taken_for_padding():
    source = "struct Image { float* p; int w, h; }; __global__ void k(Image image) { image.p[0] = image.h; }"

    def compiled(**members):
        launch = KernelPass("k", source=source, grid=1, block=1, args=lambda s, p: [{"p": s.x, **members}])
        bound = bind(Simulation([launch], state={"x": (np.float32, 1)}, steps=1), {}, {})
        return compile_kernels(bound.kernels, (7, 5))[0]

    assert compiled(w=1, h=2).signature.parameters[0].size == 16
    with pytest.raises(WorkloadError, match="is given only the members p, w"):
        compiled(w=1)
