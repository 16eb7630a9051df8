"""Moves the stores of one index of a pass after the loads of the next, so that all those loads are under way at once.

The assembler will not, since for all it knows the arrays overlap. But no index may read what another one writes.
"""

import re

from ....ptx.instructions import COMPUTING
from ....ptx.syntax import NAME

END_OF_INDEX = "// The end of an index."

_INSTRUCTION = re.compile(r"(?:@\S+\s+)?(?P<opcode>[\w.]+)\s+(?P<first>\{[^};]*\}|[^,;]*)[^;]*;")
_PLAIN_ACCESS = re.compile(r"(ld|st)\.global(\.v\d)?\.[bsuf]\d+")


def with_delayed_stores(ptx: str) -> str:
    """Stores keep their order, and pass only arithmetic and the plain loads of later indices."""
    lines, earlier, own = list[str](), list[str](), list[str]()
    for line in ptx.splitlines():
        text = line.strip()
        found = _INSTRUCTION.fullmatch(text)
        access = _PLAIN_ACCESS.fullmatch(found["opcode"]) if found else None
        if text == END_OF_INDEX:
            earlier, own = [*earlier, *own], []
        elif access and access[1] == "st":
            own.append(line)
        elif not text or text.startswith("//"):
            lines.append(line)
        else:
            may_pass = not own if access else found and found["opcode"].partition(".")[0] in COMPUTING
            if not (found and may_pass and _names(*earlier, *own).isdisjoint(_names(found["first"]))):
                lines += [*earlier, *own]
                earlier, own = [], []
            lines.append(line)
    return "\n".join([*lines, ""])


def _names(*texts: str) -> set[str]:
    return set(NAME.findall(" ".join(texts)))
