"""Gathers a call with the stores of its arguments and the loads of its result, so that all can be replaced as one."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from ..instructions import call_parameters, callee
from ..syntax import BYTES, Function, Instruction, Label, Source, Statement, code, refuse


class CallSequence(NamedTuple):
    stores: list[Instruction]
    call: Instruction  # Without its guard.
    loads: list[Instruction]

    def formals(self, called: Function) -> dict[str, str]:
        """For each variable of the call, the name that the function has for it."""
        given = [name for names in call_parameters(self.call) for name in names]
        return dict(zip(given, (one.name for one in (*called.results, *called.parameters)), strict=True))


def replace_calls(
    function: Function,
    is_wanted: Callable[[str], bool],
    replacement: Callable[[CallSequence], list[Statement]],
) -> None:
    """Values pass through new registers, so that it does not matter what stands between the parts of a call."""
    body, gathered = function.body, set[str]()
    replaced = dict[int, list[Statement]]()
    declared = {one.name for one in function.variables if one.space == "param"}

    def accesses(names: list[str], indices: range) -> Iterator[Instruction]:
        for at in takewhile(lambda at: _is_straight(body[at]), indices):
            one = body[at]
            if (
                isinstance(one, Instruction)
                and one.operation in ("ld", "st")
                and set(names) & set(one.names())
            ):
                moved, replaced[at] = _through_copies(function, one)
                yield moved

    for index, call in enumerate(body):
        if not (isinstance(call, Instruction) and callee(call) and is_wanted(callee(call))):
            continue
        results, arguments = call_parameters(call)
        if not declared.issuperset([*results, *arguments]):
            refuse(call, "the arguments of this call are not all `.param` variables.")
        gathered.update(results, arguments)
        stores = list(accesses(arguments, range(index - 1, -1, -1)))[::-1]
        loads = list(accesses(results, range(index + 1, len(body))))
        replaced[index] = replacement(CallSequence(stores, replace(call, guard=""), loads))
        if call.guard:
            end = function.fresh("skip")
            skip = Instruction("bra", (end,), f"!{call.guard}".removeprefix("!!"))
            replaced[index] = [skip, *replaced[index], Label(end)]
    for index, one in enumerate(body if gathered else ()):
        if index not in replaced and isinstance(one, Instruction) and gathered.intersection(one.names()):
            refuse(one, "it uses the `.param` variable of a call, away from that call.")
    function.body = [new for index, one in enumerate(body) for new in replaced.get(index, [one])]
    function.variables = [one for one in function.variables if one.name not in gathered]


def failure(source: Source | None, cause: str, guard: str = "") -> Instruction:
    """A trap whose message has this cause."""
    return Instruction("trap", (), guard, (source or Source("", 0))._replace(cause=cause))


def _is_straight(one: Statement) -> bool:
    return isinstance(one, Instruction) and one.operation not in ("call", "bra", "brx", "ret", "exit")


def _through_copies(function: Function, access: Instruction) -> tuple[Instruction, list[Statement]]:
    """The access with new registers, and the moves to leave in its place."""
    copies, moves = dict[str, str](), list[str]()
    for name in filter(function.registers.get, dict.fromkeys(replace(access, guard="").names())):
        copies[name] = function.register(kind := function.registers[name])
        to, given = (copies[name], name) if access.operation == "st" else (name, copies[name])
        moves.append(f"mov.b{8 * BYTES[kind]} {to}, {given}")
    return access.renamed(copies), code(";".join(moves), access.source)
