"""What a function may do besides giving its result."""

from collections.abc import Collection

from .instructions import callee, read, written
from .syntax import INDIRECT, NAME, Function, Instruction, Module


def write_through(module: Module, function: Function, names: Collection[str]) -> Instruction | None:
    """An instruction that may write through one of these pointers, or that lets it escape to where another might."""
    start = function.name, frozenset(names)
    waiting, seen = [start], {start}
    for name, pointers in waiting:
        caller = module.functions.get(name, function)
        derived = derived_from(caller, pointers)
        for one in caller.instructions():
            if derived.isdisjoint(read(one)) or one.opcode.startswith("st.param"):
                continue
            if one.operation in ("st", "atom", "red") or callee(one) == INDIRECT:
                return one
            if (called := module.functions.get(callee(one))) and called.body:
                pairs = zip(called.parameters, NAME.findall(one.operands[-1]), strict=False)
                call = called.name, frozenset(taken.name for taken, given in pairs if given in derived)
                if call not in seen:
                    seen.add(call)
                    waiting.append(call)
    return None


def derived_from(function: Function, pointers: Collection[str]) -> set[str]:
    """With the registers and parameters that are computed from them."""
    derived, known = set(pointers), 0
    while len(derived) > known:
        known = len(derived)
        for one in function.instructions():
            is_copy = one.opcode.startswith("st.param")
            is_load = one.operation in ("ld", "ldu") and "param" not in one.modifiers
            is_distance = one.operation == "sub" and derived.issuperset(one.operands[1:])
            if derived.intersection(read(one)) and not (is_load or is_distance or one.operation == "setp"):
                derived.update(NAME.findall(one.operands[0]) if is_copy else written(one))
    return derived
