"""What a function may do besides giving its result."""

from collections.abc import Collection

from .instructions import callee, read, written
from .syntax import NAME, Function, Instruction, Module


def write_through(module: Module, function: Function, names: Collection[str]) -> Instruction | None:
    """An instruction that may write through one of these pointers, or that lets it escape to where another might."""
    derived, size = set(names), 0
    while size < (size := len(derived)):
        for one in function.instructions():
            is_copy = one.opcode.startswith("st.param")
            is_load = one.operation in ("ld", "ldu") and "param" not in one.modifiers
            is_distance = one.operation == "sub" and derived.issuperset(one.operands[1:])
            if derived.intersection(read(one)) and not (is_load or is_distance or one.operation == "setp"):
                derived.update(NAME.findall(one.operands[0]) if is_copy else written(one))
    for one in function.instructions():
        if derived.isdisjoint(read(one)) or one.opcode.startswith("st.param"):
            continue
        if one.operation in ("st", "atom", "red"):
            return one
        if (called := module.functions.get(callee(one))) and called is not function and called.body:
            pairs = zip(called.parameters, NAME.findall(one.operands[-1]), strict=False)
            if found := write_through(
                module, called, [taken.name for taken, given in pairs if given in derived]
            ):
                return found
    return None
