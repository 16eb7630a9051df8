"""Which functions a function may call, by name or through a pointer."""

from ...graphs import reachable
from ..instructions import call_parameters, callee
from ..syntax import INDIRECT, Function, Instruction, Module


def targets_of(module: Module, caller: Function, one: Instruction) -> list[str]:
    """A pointer may lead to any function whose address is taken, and whose parameters have the call's sizes."""
    if (name := callee(one)) != INDIRECT:
        return [name] if name else []
    sizes = {variable.name: variable.size for variable in caller.variables}
    given = [list(map(sizes.get, names)) for names in call_parameters(one)]
    return [
        function.name
        for function in filter(None, map(module.functions.get, module.pointed_to))
        if given == [[formal.size for formal in part] for part in (function.results, function.parameters)]
    ]


def called_by(module: Module, function: Function) -> list[str]:
    return [name for one in function.instructions() for name in targets_of(module, function, one)]


def reachable_functions(module: Module, kernel: Function) -> list[Function]:
    """Those that have a body."""
    defined = {name: one for name, one in module.functions.items() if one.body} | {kernel.name: kernel}
    names = reachable([kernel.name], lambda name: filter(defined.get, called_by(module, defined[name])))
    return [defined[name] for name in names]


def keep_reached(module: Module, kernel: Function) -> None:
    """Leaves it only the kernel, and the functions that this may call."""
    used = {
        name for one in reachable_functions(module, kernel) for name in (one.name, *called_by(module, one))
    }
    module.functions = {name: one for name, one in module.functions.items() if name in used}
