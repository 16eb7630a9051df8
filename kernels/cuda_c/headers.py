"""Which headers NVRTC can take, and what stands in for those of the standard library."""

import re
from collections.abc import Set
from pathlib import Path

_FOR_DEVICES = re.compile(
    r"cuda_(fp\d+|bf16|pipeline\w*|awbarrier\w*)\.h|cooperative_groups.*|curand_(kernel|mtgp32_kernel|philox\w+)\.h"
    r"|cuComplex\.h|math_constants\.h|mma\.h|(cuda|nv|cub/block|cub/warp|cub/thread)/.*|thrust/(complex|pair|tuple)\.h"
)
_FOR_HOSTS = re.compile(
    r"[a-z_]+|(thrust|cub|sys|linux|arpa|netinet|GL|nvtx3)/.*"
    r"|(cu|nv|npp|device_|driver_|vector_|host_|sm_|std|builtin_|math|helper_)\w*\.h"
    r"|(assert|complex|conio|ctype|errno|fcntl|fenv|float|getopt|inttypes|io|limits|locale|malloc|memory|mpi|omp|pthread"
    r"|signal|strings?|time|unistd|wchar|[Ww]indows)\.h"
)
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
_MATH = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs fdim floor fma
    fmax fmin fmod frexp hypot ilogb ldexp lgamma llrint llround log log10 log1p log2 logb lrint lround modf nearbyint
    nextafter pow remainder remquo rint round scalbn sin sinh sqrt tan tanh tgamma trunc"""
_BUILT_IN = {
    *_MATH.split(),
    *(f"{name}f" for name in _MATH.split()),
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
    "utility": "pair make_pair swap declval",
    "type_traits": "conditional conditional_t enable_if enable_if_t false_type true_type integral_constant is_same "
    "is_same_v is_integral is_integral_v is_floating_point is_floating_point_v is_signed is_signed_v is_unsigned "
    "is_unsigned_v make_signed make_signed_t make_unsigned make_unsigned_t",
}


def is_for_devices(include: str) -> bool:
    """`include` has its brackets or quotes. A header of the user's that is missing stays, for the compiler to name."""
    return bool(_FOR_DEVICES.fullmatch(include[1:-1])) or not (include[0] == "<" or is_known(include))


def is_known(include: str) -> bool:
    return include[0] in '<"' and bool(_FOR_HOSTS.fullmatch(include[1:-1]))


def standard_library(used: Set[str]) -> str:
    """Its macros, and those of its types and functions whose names are `used`."""
    lines = [Path(__file__).with_name("standard.h").read_text("utf-8")]
    lines += [f"typedef {kind} {name};" for name, kind in _TYPEDEFS.items() if name in used]
    lines += [f"namespace std {{ using ::{name}; }}" for name in sorted(used & {*_BUILT_IN, *_TYPEDEFS})]
    for header, names in _IN_LIBCUDACXX.items() if "std" in used else ():
        for name in sorted(used & set(names.split())):
            lines += [f"#include <cuda/std/{header}>", f"namespace std {{ using ::cuda::std::{name}; }}"]
    return "\n".join([*lines, ""])
