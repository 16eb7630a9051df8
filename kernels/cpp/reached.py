"""Cuts a compiler's PTX down to what the workload names. Other kernels may have things that the parser refuses."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ..graphs import reachable
from ..ptx.syntax import NAME
from .probe import PREFIX

_NO_CODE = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_START = re.compile(
    r"[{}]|^[ \t]*\.(?:visible|extern|weak|common|entry|func|global|const|shared|file|section|alias)\b", re.M
)
_DECLARED = re.compile(r"(?:\.\w+(?:\s*\([^)]*\))?\s*|\d+\s+)*([$\w]+)")
# Names that are private to a file hold a digest of its path, and a checkpoint knows variables by their names.
_PATH_DIGEST = re.compile(r"(_INTERNAL_|_GLOBAL__N__)[0-9a-f]{8}")


def reached(ptx: str, root: str = PREFIX) -> str:
    """All whose names begin with `root`, which by default are the probe's answers, and all that they lead to."""
    header, *parts = _parts(
        _PATH_DIGEST.sub(r"\g<1>00000000", _NO_CODE.sub(lambda found: found[1] or "", ptx))
    )
    by_name = defaultdict[str, list[str]](list)
    for part in parts:
        by_name[_name(part)].append(part)
    roots = [name for name in by_name if name.startswith(root)]
    names = set(reachable(roots, lambda name: by_name.keys() & NAME.findall("".join(by_name[name]))))
    return "".join([header, *(part for part in parts if part.startswith(".file") or _name(part) in names)])


def is_same_code(a: str, b: str, root: str) -> bool:
    """But for its lines, and for the numbers in names that the compiler made up."""

    def plain(ptx: str) -> list[str]:
        text = re.sub(
            r"(?m)^\s*\.(loc|file)\b.*|(?<=\$L__BB)\d+|(?<=\$str)\$\d+|(?<=__unnamed_)\d+|(?<=_depot)\d+",
            "",
            ptx,
        )
        return sorted(" ".join(part.split()) for part in _parts(text))

    return plain(reached(a, root)) == plain(reached(b, root))


def _parts(ptx: str) -> Iterator[str]:
    """The header, and then each variable, function and directive of the module."""
    start = depth = 0
    for found in _START.finditer(_NO_CODE.sub(lambda found: " " * len(found[0]), ptx)):
        depth += (found[0] == "{") - (found[0] == "}")
        if found[0] not in "{}" and not depth:
            end = found.start() + found[0].index(".")
            yield ptx[start:end]
            start = end
    yield ptx[start:]


def _name(part: str) -> str:
    found = _DECLARED.match(part)
    return found[1] if found and not part.startswith((".file", ".section")) else ""
