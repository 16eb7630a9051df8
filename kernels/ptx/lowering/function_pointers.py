"""Gives each function a number in place of its address, and makes each call through a pointer a switch on that.

A number depends on the function's name alone. So it means the same to each kernel, in every process.
"""

import hashlib
import re
from dataclasses import replace
from functools import partial

from ..syntax import INDIRECT, Function, Instruction, Label, Module, Statement, Symbol, code
from .call_graph import targets_of
from .call_sequences import CallSequence, failure, replace_calls

_TABLE = "$sw_pointed_to"
# In a packed struct, each byte of an address has a mask.
_ADDRESS = re.compile(r"(?:(?P<mask>0[xX]\w+)\()?(?:generic\()?(?P<name>[$\w]+)\)*")
_NO_FUNCTION = "calls through a pointer that leads to no function of this type in its source."


def number_of(name: str) -> int:
    """It is even, since C++ marks a pointer to a virtual member by the lowest bit."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7]) * 2


def number_functions(module: Module) -> None:
    if not (numbers := {name: str(number_of(name)) for name in module.pointed_to}):
        return

    def numbered(text: str) -> str:
        found = _ADDRESS.fullmatch(text)
        if not found or found["name"] not in numbers:
            return text
        bits = int(found["mask"] or "-1", 16)
        return str((int(numbers[found["name"]]) & bits) // (bits & -bits))

    module.variables = [replace(one, initial=tuple(map(numbered, one.initial))) for one in module.variables]
    for function in module.functions.values():
        function.body = [
            one.renamed(numbers) if isinstance(one, Instruction) and one.operation == "mov" else one
            for one in function.body
        ]


def add_table(module: Module) -> None:
    """The assembler would drop a function that nothing names, and so not show how it rounds."""
    if names := tuple(filter(module.functions.get, module.pointed_to)):
        module.variables.append(Symbol("global", _TABLE, "u64", len(names), 8, names))


def call_by_name(module: Module) -> None:
    module.variables = [one for one in module.variables if one.name != _TABLE]
    for function in module.functions.values():
        replace_calls(function, INDIRECT.__eq__, partial(_switch, module, function))


def _switch(module: Module, function: Function, sequence: CallSequence) -> list[Statement]:
    call, end, is_other = sequence.call, function.fresh("called"), function.register("pred")
    pointer, found = call.operands[-2], list[Statement]()
    for name in targets_of(module, function, call):
        called, other = module.functions[name], function.fresh("other")
        # The assembler wants each call to have variables of its own, which are declared as its function's are.
        own = {
            one.name: replace(one, name=function.fresh("argument"))
            for one in (*called.results, *called.parameters)
        }
        function.variables += own.values()
        names = {given: own[formal].name for given, formal in sequence.formals(called).items()}
        direct = replace(call, opcode="call", operands=call.operands[:-2])
        found += code(
            f"setp.ne.u64 {is_other}, {pointer}, {number_of(name)}; @{is_other} bra {other}", call.source
        )
        found += [
            one.renamed(names | {INDIRECT: name}) for one in (*sequence.stores, direct, *sequence.loads)
        ]
        found += code(f"bra {end}; {other}:", call.source)
    return [*found, failure(call.source, _NO_FUNCTION), Label(end)]
