"""Programs as people write them must mean what they mean to nvcc, though their host code is left out."""

import struct
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("cuda.core")

from slicewise.kernels import KernelPass, Simulation, WorkloadError
from slicewise.kernels.cuda_c.compiling import compile_program
from slicewise.kernels.cuda_c.probe import CType, TypeProbe
from slicewise.kernels.cuda_c.program import read_program
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.user_kernels.compiling import compile_kernels
from slicewise.kernels.user_kernels.packing import Packer
from slicewise.kernels.user_kernels.values import normalised

MAIN = "\nint main() { mine<<<1, 1>>>(0); }"
ONE = "__device__ int f(float) { return 1; }\n"
TEMPLATE = "template <class T> __device__ int f() { return 1; }\n"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the macros are those of GCC")


@pytest.fixture(autouse=True)
def no_programs_on_the_path(monkeypatch):
    monkeypatch.setenv("PATH", "")


def value_of(expression, before, after=MAIN, options=()):
    source = f"{before}\n__global__ void mine(int* out) {{ *out = {expression}; }}{after}"
    name = (probe := TypeProbe()).name_of("mine")
    module = compile_program(read_program(source, Path(), {}, [], options), probe, 75).module
    (move,) = (one for one in module.functions[name()].instructions() if one.operation == "mov")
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
        ("f()", "__device__ int f();\nint f() { return 2; }\nint f(std::string s) { return s.size(); }"),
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
        ("struct A { int a; static std::string b; auto f() const -> std::string; A(std::string); };", 4),
        ('_Pragma("pack(1)")\nvoid host();\nstruct A { char a; int b; };', 5),
        ("void host() {\n/* # */ #define N 3\n}\nusing A = char[N];", 3),
        ("\ufeff#define N \\\r\n 3\r\nusing A = char[N];", 3),
        ("enum class E : uint8_t {}; constexpr uint64_t N = uint64_t(1) << 2; using A = E[N];", 4),
        ("#ifdef __APPLE__\ntypedef unsigned uint;\n#endif\nusing A = uint;", 4),
        ("#include <cufft.h>\nusing A = cufftComplex;", 8),
    ],
    ids=range(8),
)
def test_a_type_keeps_its_size(before, size):
    assert value_of("sizeof(A)", before) == size


@on_linux
def test_conditions_go_as_with_the_hosts_compiler():
    before = """
    #if __BYTE_ORDER != __BIG_ENDIAN && __linux__ && __GNUC__ && defined(__NVCC__) && UINTPTR_MAX > 0xffffffffu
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


def test_the_whole_of_cub_may_be_included():
    assert value_of("sizeof(cub::WarpReduce<int>::TempStorage) > 0", "#include <cub/cub.cuh>") == 1


def test_an_option_gives_way_to_a_define_as_for_nvcc():
    assert value_of("N + M", "#define N 2\n#ifndef M\n#define M 0\n#endif", options=["-DN=5", "-DM=10"]) == 12


def test_a_missing_header_is_not_taken_for_one_of_nvidias():
    with pytest.raises(WorkloadError, match=r"cuda_config\.h"):
        value_of("N", '#include "cuda_config.h"\n#ifndef N\n#define N 1\n#endif')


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
