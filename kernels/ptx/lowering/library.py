"""Functions of our own that stand in for the driver's."""

from dataclasses import replace

from ..parser import parse
from ..syntax import Function, Instruction, Module, Source, Statement


def library(ptx: str, cause: str = "") -> dict[str, Function]:
    """Their instructions have no source, and so take that of each call. Their traps have this `cause`."""

    def unplaced(one: Statement) -> Statement:
        if not isinstance(one, Instruction):
            return one
        return replace(one, source=Source("", 0, cause) if one.operation == "trap" and cause else None)

    functions = parse(ptx).functions
    for function in functions.values():
        function.body, function.linkage = list(map(unplaced, function.body)), ""
    return functions


def is_missing(module: Module, name: str) -> bool:
    """Whether it declares this function, and leaves it to the driver."""
    return name in module.functions and not module.functions[name].body
