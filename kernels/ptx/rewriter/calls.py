"""Chooses the functions to inline. One stays a call only if it is short, and nothing in it is changed by a pause."""

from collections import Counter
from dataclasses import replace
from graphlib import TopologicalSorter

from ..flow import Graph
from ..instructions import assumes_convergence, callee, is_barrier, is_poll, member_mask
from ..lowering.stack import TOP
from ..syntax import Function, Instruction, Module, refuse
from .pointers import is_generic
from .survey import BLOCK_REGISTERS

MOST_COPIES = 256  # Of one function, unless it is called from more places than that.
LONGEST_CALL = 2**24  # Instructions, with those of its callees.


def functions_to_inline(module: Module, kernel: Function) -> set[str]:
    """No function may call itself. Refuses calls that multiply with their depth, before any time goes into them."""
    calls = {name: list(filter(callee, one.instructions())) for name, one in module.functions.items()}
    order = list(TopologicalSorter({name: map(callee, own) for name, own in calls.items()}).static_order())
    inlined, lengths = set[str](), dict[str, int]()
    for name in order:
        function, callees = module.functions[name], list(map(callee, calls[name]))
        lengths[name] = len(function.body) + sum(map(lengths.__getitem__, callees))
        if not inlined.isdisjoint(callees) or _is_changed_by_a_pause(function):
            inlined.add(name)

    sites = Counter(callee(call) for own in calls.values() for call in own)
    copies = Counter([kernel.name])
    for caller in reversed(order):
        for call in calls[caller] if copies[caller] else ():
            name = callee(call)
            if name in inlined:
                copies[name] += copies[caller]
            elif lengths[name] > LONGEST_CALL:
                refuse(
                    call,
                    f"{name} may run over {LONGEST_CALL:,} instructions with no loop in which to pause. "
                    "Make its repeated calls in a loop.",
                )
            if copies[name] > max(MOST_COPIES, sites[name]):
                refuse(
                    call,
                    f"{name} must be inlined, and is reached by over {MOST_COPIES} chains of calls. "
                    "Make repeated calls in a loop.",
                )
    return inlined


def _is_changed_by_a_pause(function: Function) -> bool:
    return (
        any(one.space == "shared" for one in function.variables)
        or any(map(_needs_the_kernel, function.instructions()))
        or bool(Graph(replace(function)).loops())
    )


def _needs_the_kernel(one: Instruction) -> bool:
    return (
        one.operation in ("print", "trap", "exit", "cp")
        or TOP in one.operands
        or is_barrier(one)
        or is_generic(one)
        or is_poll(one)
        or bool(member_mask(one))
        or assumes_convergence(one)
        or any(name in BLOCK_REGISTERS or name.startswith("%clock") for name in one.names())
    )
