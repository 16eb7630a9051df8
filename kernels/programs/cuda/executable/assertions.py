"""What each `assert` in a kernel would print, read from the constants that its PTX gives to `__assertfail`."""

from collections.abc import Iterable
from typing import NamedTuple

from ....ptx.addresses import Dimensions
from ....ptx.instructions import callee
from ....ptx.syntax import Function, Module, Source


class Assertion(NamedTuple):
    expression: str
    file: str
    line: str
    function: str

    def message(self, block: Dimensions, thread: Dimensions) -> str:
        """In CUDA's words."""
        who = "block: [{},{},{}], thread: [{},{},{}]".format(*block, *thread)
        return f"{self.file}:{self.line}: {self.function}: {who} Assertion `{self.expression}` failed."


def assertions_in(module: Module, functions: Iterable[Function]) -> dict[Source | None, Assertion | None]:
    """By their place. None where the text is not a constant, or where several have one place."""
    found: dict[Source | None, Assertion | None] = {}
    for function in functions:
        if "__assertfail" not in map(callee, function.instructions()):
            continue
        values = _strings(module)  # Of variables, and then of registers and parameters.
        for one in function.instructions():
            if one.opcode.startswith(("mov", "cvta", "st.param")) and len(one.operands) == 2:
                to, given = one.operands[0].strip("[]").removesuffix("+0"), one.operands[1]
                values[to] = given if given.isdigit() else values.get(given, "")
            elif callee(one) == "__assertfail":
                texts = [values.get(name, "") for name in one.operands[1].strip("()").split(",")[:4]]
                assertion = Assertion(*texts) if all(texts) else None
                found[one.source] = assertion if found.get(one.source, assertion) == assertion else None
    return found


def _strings(module: Module) -> dict[str, str]:
    literals = (one for one in module.variables if one.name.startswith(("$str", "__unnamed")))
    return {
        one.name: bytes(map(int, one.initial)).rstrip(b"\0").decode(errors="replace")
        for one in literals
        if one.type == "b8" and all(map(str.isdigit, one.initial))
    }
