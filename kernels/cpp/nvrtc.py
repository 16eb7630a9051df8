"""Compiles with NVRTC, which has neither a standard library nor the macros of the host's compiler.

It is given the few parts of those that are known to be as with nvcc. Any other name is then undefined, which is an
error except in a directive, and system_macros.py sees to those. tests/ptx/test_against_nvcc.py holds both to nvcc.
"""

import re
from collections.abc import Sequence, Set
from dataclasses import replace
from pathlib import Path

from ..errors import WorkloadError
from ..ptx.toolchain import compile_with_nvrtc
from .host_code import without_host_code
from .program import MAIN, CProgram, SourceFile, by_alias, included, main_file
from .system_macros import DEFINED, RENAMED, check_directives
from .tokens import Macros, all_tokens, directives, replaced

# A program may include these. They are empty, since all that it can use of them comes before its first line.
_OF_C = "assert ctype errno float inttypes limits math stdarg stddef stdint stdio stdlib string time"
_OF_CPP = """algorithm array bitset chrono complex deque exception fstream functional iomanip iostream iterator limits
    list map memory numeric ostream queue random set sstream stdexcept string tuple type_traits unordered_map
    unordered_set utility vector"""
_OTHERS = "cuda.h getopt.h memory.h omp.h stdbool.h sys/time.h unistd.h"
HEADERS = [form.format(name) for name in _OF_C.split() for form in ("{}.h", "c{}")]
HEADERS += _OF_CPP.split() + _OTHERS.split()
_ASSERT = """#undef assert
#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...) \\
    ((__VA_ARGS__) ? (void)0 : __assertfail(#__VA_ARGS__, __FILE__, __LINE__, __PRETTY_FUNCTION__, sizeof(char)))
#endif
"""
# Names of `std` that NVIDIA's libcu++ has alike. Each header takes a second, so only those that are needed are read.
_IN_LIBCUDACXX = {
    "limits": "numeric_limits",
    "array": "array",
    "utility": "pair make_pair swap declval index_sequence make_index_sequence",
    "type_traits": "conditional conditional_t enable_if enable_if_t false_type true_type integral_constant is_same "
    "is_same_v is_integral is_integral_v is_floating_point is_floating_point_v is_signed is_signed_v is_unsigned "
    "is_unsigned_v make_signed make_signed_t make_unsigned make_unsigned_t decay decay_t remove_const "
    "remove_const_t remove_cv remove_cv_t remove_reference remove_reference_t is_arithmetic is_arithmetic_v",
}
_WRAPPED = ("pow", "isfinite", "isinf", "isnan", "signbit")  # standard.h says why.
# NVRTC takes each of these, and gives it another meaning. The last two are literals beyond ASCII.
_READ_OTHERWISE = re.compile(
    r"""(push_macro|pop_macro|no_unique_address)$ | "\s*(push|pop)_macro
      | (u8|[uUL])R?["'].*[^\x00-\x7f] | \w*["'].*\\[uU][0-9a-fA-F]{4}""",
    re.VERBOSE | re.DOTALL,
)


def compile_device_code(program: CProgram, after: str, architecture: int, more: Sequence[str] = ()) -> bytes:
    """The program, and `after` it some code of ours."""
    files = without_host_code(program, after)
    texts = [program.defines, after, *(file.text for file in files)]
    macros, used = Macros(*texts), {one.text for text in texts for one in all_tokens(text)}
    headers = {included(text, parts)[1:-1] for text in texts for _, parts in directives(text, "include")}
    headers -= by_alias(files).keys()
    for file in files:
        check_directives(file, macros, Macros(program.defines), bool(headers))
        _refuse_other_readings(file)
    options = ["--device-as-default-execution-space", *more, *program.options]
    options += ["--device-int128"] if any("int128" in name for name in used) else []
    stand_ins = {name: _ASSERT if "assert" in name else "\n" for name in headers.intersection(HEADERS)}
    # Sources for CuPy declare these themselves, and need not choose as the standard library does.
    has_own_integers = not headers and re.search(r"\blong\s+(int\s+)?u?int64_t\s*;", "".join(texts))
    options += ["-DSLICEWISE_OWN_INTEGERS"] if has_own_integers else []
    defines = _renamed(program.defines, macros) + _ASSERT
    main = _prelude(used) + main_file(replace(program, defines=defines), after)
    renamed = by_alias(SourceFile(name, _renamed(text, macros)) for name, text in files)
    return compile_with_nvrtc(main, MAIN, architecture, options, renamed | stand_ins)


def _refuse_other_readings(file: SourceFile) -> None:
    for one in all_tokens(file.text):
        prefix = re.search(r"\b(u8|[uUL])$", file.text[max(0, one.start - 3) : one.start])
        if _READ_OTHERWISE.match(f"{prefix[0] if prefix else ''}{one.text}"):
            line = file.text.count("\n", 0, one.start) + 1
            raise WorkloadError(
                f"{file.name} does not compile:\n{file.name}({line}): error: NVRTC misreads {one.text}"
            )


def _prelude(used: Set[str]) -> str:
    lines = [Path(__file__).with_name("standard.h").read_text("utf-8")]
    lines += [f"#define slicewise{name} {value}" for name, value in DEFINED.items()]
    for header, names in _IN_LIBCUDACXX.items() if "std" in used else ():
        for name in sorted(used & set(names.split())):
            lines += [f"#include <cuda/std/{header}>", f"namespace std {{ using ::cuda::std::{name}; }}"]
    return "\n".join([*lines, ""])


def _renamed(text: str, macros: Macros) -> str:
    """Functions of NVIDIA's own namespaces keep their names."""
    changes, before = [], ""
    for one in all_tokens(text):
        if one.text in RENAMED:
            changes.append((one.start, one.end, f"slicewise{one.text}"))
        elif (
            one.text in _WRAPPED
            and one.text not in macros
            and not re.search(r"(thrust|cuda|cuda::std)::$", before)
        ):
            changes.append((one.start, one.end, f"slicewise_{one.text}"))
        before = before[-16:] + one.text
    return replaced(text, changes)
