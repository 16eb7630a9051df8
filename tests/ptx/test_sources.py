"""What a KernelPass takes, and what it refuses. Nothing here runs a kernel, or has an nvcc."""

import struct

import numpy as np
import pytest

pytest.importorskip("cuda.core")

from slicewise.kernels import KernelPass, Pass, Simulation, WorkloadError
from slicewise.kernels.cuda_kernels.compiling import compile_kernels
from slicewise.kernels.cuda_kernels.packing import Packer
from slicewise.kernels.declaration.workload import bind

STATE = {
    "floats": (np.float32, (4, 4)),
    "doubles": (np.float64, 4),
    "ints": (np.int32, 4),
    "pairs": (np.complex64, 4),
}
POINT = "struct Point { char tag; double x; int more[2]; };"
ADDRESS = struct.pack("<Q", 4096)


@pytest.fixture(autouse=True)
def no_programs_on_the_path(monkeypatch):
    monkeypatch.setenv("PATH", "")


def bound_kernel(kernel="mine", args=lambda s, p: (), state=STATE, **options):
    one = KernelPass(kernel, **{"grid": 1, "block": 32, "args": args, **options})
    return bind(Simulation([one], state=state, steps=1), {}, {}).kernels[0]


def compiled(*arguments, **options):
    return compile_kernels({0: bound_kernel(*arguments, **options)}, (7, 5))[0]


def packed(parameter, value, before=POINT, **options):
    source = f"{before}\n__global__ void mine({parameter}) {{}}"
    kernel = bound_kernel(
        source=source, args=lambda s, p: [value(s) if callable(value) else value], **options
    )
    (found,) = compile_kernels({0: kernel}, (7, 5))[0].signature.arguments(
        kernel.values(), Packer(lambda array: 4096 + array.offset)
    )
    return found


@pytest.mark.parametrize(
    ("parameter", "value", "expected"),
    [
        ("float x", 2, struct.pack("<f", 2)),
        ("uint64_t x", 2**64 - 1, b"\xff" * 8),
        ("short x", -2, struct.pack("<h", -2)),
        ("const float4* x", lambda s: s.floats[1:], struct.pack("<Q", 4096 + 16)),
        ("float (*x)[4]", lambda s: s.floats, ADDRESS),
        ("float2* x", lambda s: s.pairs, ADDRESS),
        ("void* x", lambda s: s.ints, ADDRESS),
        ("int3 x", (1, 2, 3), struct.pack("<3i", 1, 2, 3)),
        ("Point x", {"x": 0.5, "tag": 7, "more": (1, 2)}, struct.pack("bdii", 7, 0.5, 1, 2)),
    ],
)
def test_an_argument_is_passed_as_c_would_pass_it(parameter, value, expected):
    assert packed(parameter, value) == expected


@pytest.mark.parametrize(
    ("parameter", "value", "said"),
    [
        (
            "float* x",
            lambda s: s.doubles,
            "Argument 1 of mine is a pointer to float32, but is given s.doubles, which is float64",
        ),
        ("unsigned* x", lambda s: s.ints, "is a pointer to uint32, but is given s.ints, which is int32"),
        ("long long x", lambda s: s.ints, "is int64, but is given s.ints"),
        ("int* x", 5, "is a pointer to int32, but is given 5"),
        ("int x", 2**31, "outside its range"),
        ("int x", 1.5, "the float 1.5"),
        ("int x, int y", 1, "mine takes 2 arguments, and `args` gives 1"),
        ("Point x", {"tag": 7, "more": (1, 2)}, "no value for the member before more"),
        ("Point x", {"y": 1}, 'has no member "y"'),
        ("Point* x", lambda s: s.doubles, "a struct of 24 bytes, but is given s.doubles"),
        (
            "Point* x",
            np.zeros(2, [("tag", "i1"), ("x", "f8"), ("more", "i4", 2)]),
            "have 17 bytes.*align=True",
        ),
        (
            "Point* x",
            np.zeros(2, [("x", "f8"), ("tag", "i8"), ("more", "i4", 2)]),
            "x is float64 at byte 0, where C has",
        ),
    ],
)
def test_an_argument_of_another_type_is_refused(parameter, value, said):
    with pytest.raises(WorkloadError, match=said):
        packed(parameter, value)


@pytest.mark.parametrize(
    "before",
    [
        "#include <stdint.h>\n#include <float.h>\n__device__ int f() { return UINT32_MAX / FLT_MAX + uint8_t(M_PI); }",
        "#include <cstdint>\n#include <curand_kernel.h>\n#include <cooperative_groups.h>\n"
        "__device__ uint64_t f() { return DBL_MAX_EXP + isnormal(INFINITY); }",
        "#include <limits>\n#define size 1\n"
        "__device__ float f() { return std::sqrt(std::numeric_limits<float>::max()); }",
        "using std::cout;\nint out = 3;\nstruct Log { std::string text; };\n__device__ int f() { return 1; }",
        "#define MAKE(n) __device__ int g##n() { return n; }\nMAKE(1)\nMAKE(2)\n__device__ int f() { return g2(); }",
        "#define CALL(n) g##n()\n__device__ int g1() { return 1; }\n__device__ int f() { return CALL(1); }",
        "struct A { __device__ A(); int n; void show(); };\n__device__ A::A() : n{1} {}\nvoid A::show() { puts(0); }\n"
        "__device__ int f() { return A().n; }",
        "template <int N> struct T { static const int n = 1; };\ntemplate <> struct T<2> { static const int n = 2; };\n"
        'const int K(3);\n__device__ int f() { static_assert(T<2>::n + K == 5, ""); return 0; }',
        "__device__ int f() { return (unsigned __int128)clock64() * 3 >> 64; }",
        "#include <cuda_fp16.h>\n#include <cuComplex.h>\n__device__ float f() { return cuCabsf({half(1), 2}); }",
    ],
    ids=range(10),
)
def test_device_code_is_found_among_host_code(before):
    source = f"#include <iostream>\n{before}\n__global__ void mine(int* out) {{ *out = f(); }}\n"
    source += "int main() { std::cout << 1; mine<<<1, 1>>>(0); }"
    assert "st.global" in compiled(source=source, args=lambda s, p: s.ints).pausable.ptx


def test_the_state_may_be_of_a_type_from_curand():
    source = """#include <curand_kernel.h>
    __global__ void mine(curandState* states) { curand_init(1, threadIdx.x, 0, states + threadIdx.x); }"""
    kernel = bound_kernel(source=source, state={"states": ("curandState", 32)}, args=lambda s, p: s.states)
    assert kernel.s.states.shape == (32, 48) and compile_kernels({0: kernel}, (7, 5))[0].pausable.places


def test_a_file_as_windows_saves_it_is_the_same_program(tmp_path):
    text = "// Größe\n#define N \\\n  3\n__global__ void mine(int* out) { *out = N; }\n"
    digests = []
    for data in (text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("cp1252")):
        (file := tmp_path / "my kernel.CU").write_bytes(data)
        digests.append(bound_kernel(f"{file}:mine").digests())
    assert digests[0] == digests[1] and compiled(f"{file}:mine", lambda s, p: s.ints).cubin
    file.write_text(text, "utf-16")
    with pytest.raises(WorkloadError, match="save it as UTF-8"):
        bound_kernel(f"{file}:mine")


def test_defines_headers_and_options_reach_the_compiler_and_the_identity(tmp_path):
    (tmp_path / "mine.h").write_text("#define N 1\n")
    source = "#include <mine.h>\n__global__ void mine(float* out) { out[N + M] = out[0] / out[1]; }"
    options = {"source": source, "args": lambda s, p: s.floats, "include": tmp_path, "defines": {"N": 3}}
    ptx = compiled(**options, options="-O3 -arch sm_50 -D M=4 --use_fast_math").pausable.ptx
    assert "+28]" in ptx and "div.approx" in ptx
    before = bound_kernel(**options).digests()
    (tmp_path / "mine.h").write_text("#define N 1\n#define M 2\n")
    assert [name for name, one in bound_kernel(**options).digests().items() if one != before[name]] == [
        "the file mine.h"
    ]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"source": "__global__ void mien() {}"}, '"mine" is undefined. Its kernels are: mien'),
        ({"source": "\n__global__ void mine() { oops; }"}, r'source.cu\(2\): error: identifier "oops"'),
        ({"source": '#include "gone.h"\n__global__ void mine() {}'}, "(?s)gone.h.*`include`"),
        ({"source": "__device__ void mine() {}"}, "is not a __global__ function"),
        ({"source": "__global__ void __launch_bounds__(8) mine() {}"}, "launch bounds say 8"),
        ({"source": "", "block": (64, 64)}, "4,096 threads"),
        ({"source": "", "grid": 2.5}, "`grid` must be one to three integers"),
        ({"kernel": "absent.cu:mine"}, "absent.cu cannot be read"),
        ({}, "Name it with its file"),
    ],
)
def test_a_mistake_is_named(options, said):
    with pytest.raises(WorkloadError, match=said):
        compiled(**options)


@pytest.mark.parametrize(
    ("state", "said"),
    [
        ({"x": np.arange(100)}, "x is an array, which only a Simulation with CUDA kernels.*`start`"),
        ({"x": (np.dtype("u8,u8"), 4)}, "with CUDA kernels takes this type"),
        (lambda p: {"x": 1 / 0}, r"ZeroDivisionError.*\n.*test_sources\.py, line \d+: .*1 / 0"),
    ],
)
def test_a_state_that_python_passes_cannot_have_is_explained(state, said):
    with pytest.raises(WorkloadError, match=said):
        bind(Simulation([Pass(lambda i, step, s, p, out: None)], state=state, steps=1), {}, {})
