"""The macros of the host's compiler and headers, which NVRTC lacks. An `#if` on one would silently go the other way.

So such a directive is refused, unless the macro is one of a few whose state is known.
"""

import errno
import math
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from ..errors import WorkloadError
from .program import SourceFile
from .tokens import Macros, tokens, words

_LIMITS = r"(FLT|L?DBL)_\w+|U?INT(\d+|MAX|PTR|_LEAST\d+|_FAST\d+)_\w+|(PRI|SCN)[diouxX]\w+|SIZE_MAX"
_OTHERS = Path(__file__).with_suffix(".txt").read_text("utf-8").partition("\n")[2].split()
_OF_THE_SYSTEM = re.compile("|".join([_LIMITS, *errno.errorcode.values(), *_OTHERS]))
# NVRTC has these as nvcc does.
_ALIKE = re.compile(r"__CUDA(CC|_ARCH|CC_VER_[A-Z]+)__|__cplusplus|__VA_ARGS__|CUDA(RT)?_VERSION|__LP64__")

# These get other names, since NVIDIA's headers must not see them. With 1/0, one is defined and has no value.
_OF_WINDOWS = {"_WIN32": "1", "_WIN64": "1", "_MSC_VER": "1/0"}
_OF_LINUX = {"__linux__": "1", "__unix__": "1", "__GNUC__": "1/0"}
DEFINED = {"__NVCC__": "1"} | (_OF_WINDOWS if sys.platform == "win32" else _OF_LINUX)
RENAMED = {
    *DEFINED,
    *_OF_WINDOWS,
    *_OF_LINUX,
    "__APPLE__",
    "__CUDACC_RTC__",
    "__HIPCC__",
    "_OPENMP",
    "_DEBUG",
}


def is_unknown(name: str) -> bool:
    """Whether nvcc may find this defined otherwise than NVRTC does. `##` can make any name."""
    if name == "M_PI":  # MSVC has it only if asked in time.
        return sys.platform == "win32"
    is_known = _ALIKE.fullmatch(name) or name in RENAMED
    return name == "##" or (bool(_OF_THE_SYSTEM.fullmatch(name)) and not is_known)


def check_directives(file: SourceFile, macros: Macros, given: Macros, has_headers: bool) -> None:
    """`macros` are all that the program defines, and `given` those of the workload."""
    found = [one for one in tokens(file.text) if one.is_directive]
    texts = [[word.text for word in words(one)] or [""] for one in found]
    for number, directive in enumerate(found):
        if texts[number][0].startswith(("if", "elif")):
            unknown = [name for name in _tested(texts, number, macros) if name not in given]
        else:
            unknown = list(_redefined(texts, number)) if has_headers else []
        if unknown:
            line = file.text.count("\n", 0, directive.start) + 1
            raise WorkloadError(
                f"{file.name} does not compile:\n{file.name}({line}): error: this depends on what the system's "
                f"compiler and headers make of {unknown[0]}\n  {directive.text}"
            )


def _tested(texts: list[list[str]], number: int, macros: Macros) -> list[str]:
    """The unknown macros in a condition, but for that of an include guard, or one that is to be pi in any case."""
    harmless = ""
    match texts[number + 1 : number + 2]:
        case [["define", name] | ["define", name, "1"]] if name[0] == "_":
            harmless = name
        case [["define", "M_PI", value]] if re.fullmatch(r"3\.\d+", value) and float(value) == math.pi:
            harmless = "M_PI"
    return sorted(filter(is_unknown, macros.reach(texts[number][1:]) - {harmless}))


def _redefined(texts: list[list[str]], number: int) -> Iterator[str]:
    """A header that follows might define a limit again. Or it might read NDEBUG, so one that is sure to must follow."""
    match texts[number]:
        case ["define" | "undef", "NDEBUG", *_]:
            if not any(one[0] == "include" and {"assert", "cassert"} & {*one} for one in texts[number:]):
                yield "NDEBUG"
        case ["define" | "undef", name, *_] if re.fullmatch(_LIMITS, name):
            yield name
