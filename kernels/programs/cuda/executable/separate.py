"""Joins the PTX of files that were compiled apart, with -rdc, as NVIDIA's linker joins their machine code."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace

from ....ptx.rounding.fusion import pin_roundings
from ....ptx.syntax import NAME, Function, Instruction, Module, Symbol


def joined(parts: Sequence[Module]) -> Module:
    version, target = max(one.version for one in parts), max(parts, key=lambda one: one.architecture).target
    variables, functions = dict[str, Symbol](), dict[str, Function]()
    pointed_to = list[str]()
    for part in parts:
        own = [*part.variables, *part.functions.values()]
        taken = {one.name for one in own if not one.linkage} & {*variables, *functions}
        names = {name: f"{name}${len(variables) + len(functions)}" for name in taken}
        pointed_to += [names.get(name, name) for name in part.pointed_to]
        for variable in (_renamed_variable(one, names) for one in part.variables):
            if variable.name not in variables or variables[variable.name].linkage == "extern":
                variables[variable.name] = variable
        for function in (_renamed_function(one, names) for one in part.functions.values()):
            if function.name not in functions or not functions[function.name].body:
                functions[function.name] = function
    return Module(version, target, list(variables.values()), functions, tuple(dict.fromkeys(pointed_to)))


def pinned(part: Module, architecture: int) -> tuple[Module, list[str]]:
    """With each rounding as where the assembler sees one file at a time, and a note for each doubt."""
    target = f"sm_{min(part.architecture, architecture)}"
    part = replace(deepcopy(part), target=target, assembler_options=("--compile-only",))
    return part, pin_roundings(part, architecture)


def _renamed_variable(variable: Symbol, names: Mapping[str, str]) -> Symbol:
    initial = tuple(NAME.sub(lambda found: names.get(found[0], found[0]), one) for one in variable.initial)
    return replace(variable, name=names.get(variable.name, variable.name), initial=initial)


def _renamed_function(function: Function, names: Mapping[str, str]) -> Function:
    body = [one.renamed(names) if names and isinstance(one, Instruction) else one for one in function.body]
    return replace(function, name=names.get(function.name, function.name), body=body)
