"""Writes a module as PTX."""

from collections import defaultdict
from collections.abc import Iterator

from .syntax import INDIRECT, Function, Instruction, Label, Module, Symbol


def to_text(module: Module, has_lines: bool = False) -> str:
    """If it `has_lines`, `.loc` gives the line of each instruction's source."""
    lines = [
        f".version {module.version[0]}.{module.version[1]}",
        f".target {module.target}",
        ".address_size 64",
    ]
    lines += [f"{_heading(one)};" for one in module.functions.values() if not one.is_kernel]
    lines += [f"{_variable(one)};" for one in module.variables]
    for function in module.functions.values():
        lines += _definition(function, has_lines) if function.body else []
    lines += ['.file 1 "lines"'] if has_lines else []
    return "\n".join([*lines, ""])


def _heading(function: Function) -> str:
    results, parameters = (
        ", ".join(map(_variable, part)) for part in (function.results, function.parameters)
    )
    parts = [f".{function.linkage}" if function.linkage else "", ".entry" if function.is_kernel else ".func"]
    parts += [f"({results})" if results else "", f"{function.name}({parameters})"]
    parts += [f".{name} {', '.join(values)}" for name, values in function.directives.items()]
    return " ".join(filter(None, parts))


def _definition(function: Function, has_lines: bool) -> Iterator[str]:
    yield from (_heading(function), "{")
    by_type = defaultdict(list)
    for name, kind in function.registers.items():
        by_type[kind].append(name)
    yield from (f"\t.reg .{kind} {', '.join(names)};" for kind, names in by_type.items())
    yield from (f"\t{_variable(one)};" for one in function.variables)
    for number, statement in enumerate(function.body):
        if has_lines and isinstance(statement, Instruction) and statement.source:
            yield f"\t.loc 1 {statement.source.line} 0"
        yield f"{statement.name}:" if isinstance(statement, Label) else _instruction(statement, number)
    yield "}"


def _variable(variable: Symbol) -> str:
    parts = [f".{variable.linkage}" if variable.linkage else "", f".{variable.space}"]
    parts += [
        f".align {variable.alignment}" if variable.alignment else "",
        f".{variable.type}",
        variable.pointee,
    ]
    parts.append(variable.name if variable.count is None else f"{variable.name}[{variable.count or ''}]")
    if values := ", ".join(variable.initial):
        parts.append(f"= {values}" if variable.count is None else f"= {{{values}}}")
    return " ".join(filter(None, parts))


def _instruction(instruction: Instruction, number: int) -> str:
    operands, table = instruction.operands, ""
    if instruction.operation == "brx":
        table = f"$sw_targets_{number}: .branchtargets {', '.join(operands[1:])};\n"
        operands = operands[0], f"$sw_targets_{number}"
    elif INDIRECT in operands:
        *results, _, arguments, pointer, prototype = operands
        table = f"$sw_targets_{number}: {prototype};\n"
        operands = *results, pointer, arguments, f"$sw_targets_{number}"
    guard = f"@{instruction.guard} " if instruction.guard else ""
    return f"{table}\t{guard}{instruction.opcode} {', '.join(operands)}".rstrip() + ";"
