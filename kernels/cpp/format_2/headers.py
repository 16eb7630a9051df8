"""Which headers NVRTC can take, and what stands in for those of the standard library."""

import re
import sys
from collections.abc import Set
from pathlib import Path
from platform import machine

_FOR_DEVICES = re.compile(
    r"cuda_(fp\d+|bf16|pipeline\w*|awbarrier\w*)\.h|cooperative_groups.*|curand_(kernel|mtgp32_kernel|philox\w+)\.h"
    r"|cuComplex\.h|math_constants\.h|mma\.h|(cuda|nv|cub/block|cub/warp|cub/thread)/.*|thrust/(complex|pair|tuple)\.h"
)
_FOR_HOSTS = re.compile(
    r"[a-z_]+|(thrust|cub|sys|linux|arpa|netinet|GL|nvtx3)/.*"
    r"|cuda(_runtime|_\w+_(api|interop)|_occupancy|_(texture|surface)_types|E?GL|D3D\d+|VDPAU|Profiler|Typedefs)?\.h"
    r"|(cu(blas|fft|rand|sparse|solver|dnn|pti)\w*|npp[is]?|nv(ml|rtc|jpeg|ToolsExt\w*)|sm_\d+_\w+)\.h"
    r"|(builtin|common|device|driver|host|library|math|texture|vector)_(types|(atomic_|fetch_)?functions|defines|launch_parameters)\.h"
    r"|helper_(cuda\w*|functions|gl|image|math|string|timer)\.h|std(arg|bool|def|int|io|lib)\.h"
    r"|(assert|complex|conio|ctype|endian|errno|fcntl|fenv|float|getopt|inttypes|io|limits|locale|malloc|math|memory|mpi"
    r"|omp|pthread|signal|strings?|time|unistd|wchar|[Ww]indows)\.h"
)

# The macros of the host's compiler, which nvcc has and NVRTC lacks. A program's `#if` would silently go the other way.
# They get other names, since NVIDIA's headers must not see them.
RENAMED = "slicewise_"
_ON_WINDOWS = {"_WIN32": "1", "_MSC_VER": "1930", "_M_X64": "100", "_M_AMD64": "100"}
_ON_LINUX = dict.fromkeys(("__linux__", "__linux", "__gnu_linux__", "__unix__", "__unix", "_LP64"), "1")
_ON_LINUX |= dict.fromkeys(("__aarch64__",) if machine() == "aarch64" else ("__x86_64__", "__amd64__"), "1")
_ON_LINUX |= {"__GNUC__": "12", "__GNUG__": "12", "__GNUC_MINOR__": "1", "__GNUC_PATCHLEVEL__": "0"}
_ON_LINUX |= {"__WORDSIZE": "64", "__CHAR_BIT__": "8", "__SIZEOF_INT__": "4", "__SIZEOF_INT128__": "16"}
_ON_LINUX |= {f"__SIZEOF_{kind}__": "8" for kind in ("LONG", "LONG_LONG", "POINTER", "SIZE_T")}
_ON_LINUX |= dict.fromkeys(("BYTE_ORDER", "__BYTE_ORDER", "__BYTE_ORDER__"), "1234")
_ON_LINUX |= dict.fromkeys(("LITTLE_ENDIAN", "__LITTLE_ENDIAN", "__ORDER_LITTLE_ENDIAN__"), "1234")
_ON_LINUX |= dict.fromkeys(("BIG_ENDIAN", "__BIG_ENDIAN", "__ORDER_BIG_ENDIAN__"), "4321")
OF_HOSTS = {"__NVCC__": "1"} | (_ON_WINDOWS if sys.platform == "win32" else _ON_LINUX)
OF_OTHER_HOSTS = {
    *_ON_WINDOWS,
    *_ON_LINUX,
    "WIN32",
    "__APPLE__",
    "__LP64__" if sys.platform == "win32" else "_WIN64",
} - {*OF_HOSTS}

_TYPEDEFS = {
    f"{sign}int{kind}{bits}_t": f"{'unsigned' if sign else 'signed'} {name}"
    for sign in ("", "u")
    for kind in ("", "_least")
    for bits, name in ((8, "char"), (16, "short"), (32, "int"), (64, "SLICEWISE_INT64"))
}
_TYPEDEFS |= dict.fromkeys(("intptr_t", "intmax_t", "ssize_t", "int_fast64_t", "time_t"), "SLICEWISE_INT64")
_TYPEDEFS |= dict.fromkeys(
    ("uintptr_t", "uintmax_t", "uint_fast64_t", "u_int64_t"), "unsigned SLICEWISE_INT64"
)
_TYPEDEFS |= {
    "uint": "unsigned",
    "u_int32_t": "unsigned",
    "ushort": "unsigned short",
    "ulong": "unsigned long",
}
_TYPEDEFS |= {"int_fast8_t": "signed char", "uint_fast8_t": "unsigned char"}
_TYPEDEFS |= {
    f"{u}int_fast{bits}_t": f"{'unsigned ' if u else ''}SLICEWISE_FAST"
    for u in ("", "u")
    for bits in (16, 32)
}
_TYPEDEFS |= dict.fromkeys(("u_char", "u_int8_t"), "unsigned char") | {"u_int16_t": "unsigned short"}
_TYPEDEFS |= {"cufftReal": "float", "cufftDoubleReal": "double"}
_TYPEDEFS |= {"cufftComplex": "float2", "cufftDoubleComplex": "double2"}
_MATH = {  # By the arguments that they take, as in standard.h.
    "ONE": """
        acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 fabs floor ilogb lgamma llrint
        llround log log10 log1p log2 logb lrint lround nearbyint rint round sin sinh sqrt tan tanh tgamma trunc""",
    "TWO": "atan2 copysign fdim fmax fmin fmod hypot nextafter pow remainder",
    "THREE": "fma",
    "ONE_AND_INT": "ldexp scalbn",
}
_BUILT_IN = {
    *(name + end for name in " ".join([*_MATH.values(), "frexp modf remquo"]).split() for end in ("", "f")),
    "size_t",
    "ptrdiff_t",
    "printf",
    "memcpy",
    "memset",
}
_BUILT_IN |= {"abs", "labs", "llabs", "isfinite", "isinf", "isnan", "signbit"}
_IN_LIBCUDACXX = {
    "limits": "numeric_limits",
    "array": "array",
    "utility": "pair make_pair swap declval index_sequence make_index_sequence",
    "type_traits": "conditional conditional_t enable_if enable_if_t false_type true_type integral_constant is_same "
    "is_same_v is_integral is_integral_v is_floating_point is_floating_point_v is_signed is_signed_v is_unsigned "
    "is_unsigned_v make_signed make_signed_t make_unsigned make_unsigned_t decay decay_t remove_const "
    "remove_const_t remove_cv remove_cv_t remove_reference remove_reference_t is_arithmetic is_arithmetic_v",
}
_IN_CUB = re.compile(
    r"(Block|Warp)(Exchange|Load|MergeSort|Reduce|Scan|Store)"
    r"|Block(AdjacentDifference|Discontinuity|Histogram|RadixRank|RadixSort|RunLengthDecode|Shuffle)"
)


def is_for_devices(include: str) -> bool:
    """`include` has its brackets or quotes. A header of the user's that is missing stays, for the compiler to name."""
    is_known = include[0] == '"' and _FOR_HOSTS.fullmatch(include[1:-1])
    return bool(_FOR_DEVICES.fullmatch(include[1:-1])) or not (include[0] == "<" or is_known)


def host_macros(named: Set[str]) -> str:
    return "".join(f"#define {RENAMED}{name} {value}\n" for name, value in OF_HOSTS.items() if name in named)


def standard_library(used: Set[str], own: Set[str]) -> str:
    """Its macros, and those of its types and functions that are `used`, and are not the program's `own`."""
    lines, used = [Path(__file__).with_name("standard.h").read_text("utf-8")], used - (own - _BUILT_IN)
    lines += [f"typedef {kind} {name};" for name, kind in _TYPEDEFS.items() if name in used]
    lines += [
        f"SLICEWISE_OF_{count}({name})"
        for count, names in _MATH.items()
        for name in names.split()
        if name in used
    ]
    lines += [f"namespace std {{ using ::{name}; }}" for name in sorted(used & {*_BUILT_IN, *_TYPEDEFS})]
    for header, names in _IN_LIBCUDACXX.items() if "std" in used else ():
        for name in sorted(used & set(names.split())):
            lines += [f"#include <cuda/std/{header}>", f"namespace std {{ using ::cuda::std::{name}; }}"]
    # These come with headers that NVRTC cannot take, such as <cub/cub.cuh> and <cufft.h>.
    for name in sorted(filter(_IN_CUB.fullmatch, used)) if "cub" in used else ():
        file = re.sub(r"\B(?=[A-Z])", "_", name).lower()
        lines.append(f"#include <cub/{file.partition('_')[0]}/{file}.cuh>")
    if any(re.fullmatch(r"cu(Float|Double)?Complex|cufft(Double)?Complex", name) for name in used):
        lines.append("#include <cuComplex.h>")
    return "\n".join([*lines, ""])
