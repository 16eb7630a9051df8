"""How each variable outlives a yield: as the lane's state, or by being found again."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ....declaration.stepped import Variable
from ....errors import REMADE, error_at
from ....language.outputs import local_array
from ....language.randomness import random_stream
from .liveness import Point
from .lowering import static_value
from .syntax import Block, Pause, Program, assign, copied, load, names, within


class Members(NamedTuple):
    """The type of a tuple."""

    maker: type | None  # The class of a named one.
    kinds: tuple["Kind", ...]


# A number's type, a tuple's, or the name of a type that cannot be stored as a value.
Kind = np.dtype[Any] | Members | str

# Compiles a function of (lane, p, out), and gives the types of those of its variables that can be reached.
Inference = Callable[[FunctionType], Mapping[str, Kind]]

RESERVED = ("_place", "_draws", "_yield")
STREAM = Variable(np.dtype(np.uint64), (4,))


@dataclass(frozen=True)
class Storage:
    state: dict[str, Variable]
    kinds: dict[int, dict[str, Kind]]  # For each yield, the type there of each number or tuple to keep.
    declared: dict[str, Kind]  # The type that each of those is stored in.
    arrays: set[str]  # These live in the state all along, and so do
    streams: set[str]
    own_streams: set[str]  # These are the lane's own, which Chains keeps.
    fixed: dict[str, ast.expr]  # These are only ever one parameter, total or constant.


def plan_storage(program: Program, points: Mapping[int, Point], infer: Inference) -> Storage:
    kept = set().union(*(point.kept for point in points.values()))
    values = {name: found for name, found in _assignments(program).items() if name in kept}
    state, arrays, streams, own_streams, fixed = {}, set(), set(), set(), {}
    for name, found in values.items():
        calls = [value for value in found if isinstance(value, ast.Call)]
        makers = (
            {id(static_value(program, call.func)) for call in calls} if len(calls) == len(found) else set()
        )
        if len(found) == 1 and found[0] and _is_fixed(program, found[0]) and name != program.parameters[0]:
            fixed[name] = found[0]
        elif makers == {id(local_array)}:
            arrays.add(name)
        elif makers == {id(random_stream)}:
            numbers = [
                next((k.value for k in c.keywords if k.arg == "number"), c.args and c.args[-1]) for c in calls
            ]
            owners = {getattr(number, "id", "") == program.parameters[2] for number in numbers}
            if len(owners) == 1:
                (own_streams if owners == {True} else streams).add(name)
    _refuse_second_names(program, {name for name in arrays | streams if len(values[name]) > 1})
    observed = {
        n: sorted(point.kept - arrays - streams - own_streams - set(fixed)) for n, point in points.items()
    }
    kinds = _observe(program, observed, infer)
    declared: dict[str, Kind] = {}
    for number, found in kinds.items():
        for name, kind in found.items():
            declared[name] = _common(program, number, name, declared.get(name, kind), kind)
    for name in sorted({*declared, *arrays, *streams}):
        if name in declared:
            parts = dict(variables(name, declared[name]))
        else:
            parts = {name: STREAM if name in streams else _array(program, name, values[name])}
        if clash := {part.lower() for part in parts} & {other.lower() for other in (*state, *RESERVED)}:
            cause = f"Two variables that outlive a yield would both be stored as {min(clash)}, if case is ignored."
            _refuse(program, program.function.__code__.co_firstlineno, f"{cause} Rename one.")
        state |= parts
    return Storage(state, kinds, declared, arrays, streams, own_streams, fixed)


def variables(name: str, kind: Kind) -> Iterator[tuple[str, Variable]]:
    """A tuple of one type is stored as an array. Any other is stored member by member."""
    if isinstance(kind, np.dtype):
        yield name, Variable(kind, ())
    elif isinstance(kind, Members) and is_uniform(kind):
        yield name, Variable(np.dtype(kind.kinds[0]), (len(kind.kinds),))  # pyright: ignore
    elif isinstance(kind, Members):
        for index, member in enumerate(kind.kinds):
            yield from variables(f"{name}_{index}", member)


def is_uniform(kind: Members) -> bool:
    return len(set(kind.kinds)) == 1 and isinstance(kind.kinds[0], np.dtype)


def _assignments(program: Program) -> dict[str, list[ast.expr | None]]:
    """What each variable is assigned: an expression, or None where it is anything more involved."""
    found, plain = defaultdict(list), {}
    for node in within(program.body):
        if isinstance(node, ast.Assign) and len(node.targets) == 1:
            plain[id(target := node.targets[0])] = node.value
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                pairs = zip(target.elts, node.value.elts, strict=False)
                is_flat = not any(isinstance(part, ast.Starred) for part in (*target.elts, *node.value.elts))
                plain |= {id(part): value for part, value in pairs if is_flat}
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found[node.id].append(plain.get(id(node)))
    return found


def _refuse_second_names(program: Program, remade: set[str]) -> None:
    """All that one variable is assigned shares one place in the state, so making it again overwrites the last."""
    for node in within(program.body):
        if isinstance(node, ast.Assign):
            parts = node.value.elts if isinstance(node.value, ast.Tuple) else [node.value]
            views = [
                part.value if isinstance(part, ast.Subscript) and isinstance(part.slice, ast.Slice) else part
                for part in parts
            ]
            aliased = {getattr(view, "id", "") for view in views} | (
                names(node.targets, ast.Store) & names(parts, ast.Load)
            )
            if found := aliased & remade:
                _refuse(program, node.lineno, REMADE.format(min(found)))


def _is_fixed(program: Program, value: ast.expr) -> bool:
    match value:
        case ast.Attribute(inner) | ast.UnaryOp(_, inner):
            return _is_fixed(program, inner)
        case ast.Name(name):
            return name in program.parameters[1:] or name in program.namespace
    return isinstance(value, ast.Constant)


def _observe(
    program: Program, observed: Mapping[int, list[str]], infer: Inference
) -> dict[int, dict[str, Kind]]:
    """The types are those that Numba gives the same function without its yields."""
    assigned = set(program.parameters)
    for node in within(program.body):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            assigned.add(node.id)
        elif isinstance(node, Pause) and (unset := set(observed.get(node.number, ())) - assigned):
            cause = f"`{min(unset)}` outlives this yield, but is assigned only below. Give it a value before the loop."
            _refuse(program, program.lines[node.number - 1], cause)
    labels = {(number, name): f"_seen_{number}_{name}" for number, kept in observed.items() for name in kept}

    class Observing(ast.NodeTransformer):
        def visit_Pause(self, pause: Pause) -> Block:
            copies = [
                assign(labels[pause.number, name], load(name)) for name in observed.get(pause.number, ())
            ]
            return [ast.copy_location(copy, pause) for copy in (*copies, ast.Pass())]

    body = Observing().visit(ast.Module(copied(program.body), [])).body
    found = infer(program.define(program.parameters, body))
    return {
        number: {name: found[labels[number, name]] for name in kept if labels[number, name] in found}
        for number, kept in observed.items()
    }


def _common(program: Program, number: int, name: str, a: Kind, b: Kind) -> Kind:
    """A type that holds every value of both exactly."""
    line = program.lines[number - 1]
    if isinstance(b, str):
        _refuse(
            program,
            line,
            f"`{name}` is needed after this yield, but {b} cannot be kept. Numbers and tuples can, and so can a "
            "variable that is only ever assigned a local_array(...), a random_stream(...) or an input. Make a view "
            "again after the yield. To swap two arrays, make one with a first axis of 2, and swap its index.",
        )
    if (
        isinstance(a, Members)
        and isinstance(b, Members)
        and (a.maker, len(a.kinds)) == (b.maker, len(b.kinds))
    ):
        pairs = zip(a.kinds, b.kinds, strict=True)
        return Members(a.maker, tuple(_common(program, number, name, *pair) for pair in pairs))
    if isinstance(a, np.dtype) and isinstance(b, np.dtype):
        wide = np.promote_types(a, b)
        if not any(one.kind in "iu" and one.itemsize == 8 and wide.kind not in "iu" for one in (a, b)):
            return wide
    first, second = ("a tuple" if isinstance(one, Members) else one for one in (a, b))
    return _refuse(
        program,
        line,
        f"`{name}` is {second} at this yield and {first} at an earlier one, and no type holds both exactly. "
        "Give it one type throughout, such as 0.0 for 0, or use two names.",
    )


def _array(program: Program, name: str, calls: list[Any]) -> Variable:
    found = set()
    for call in calls:
        try:
            made = eval(
                compile(ast.fix_missing_locations(ast.Expression(call)), "", "eval"), dict(program.namespace)
            )
        except Exception:
            cause = "local_array() needs a shape and a type written as numbers or module-level constants."
            _refuse(program, call.lineno, cause)
        found.add(Variable(made.dtype, made.shape))
    if len(found) > 1:
        _refuse(
            program, calls[-1].lineno, f"`{name}` outlives a yield with two shapes or types. Use two names."
        )
    return found.pop()


def _refuse(program: Program, line: int, cause: str) -> NoReturn:
    raise error_at(program.function.__code__.co_filename, line, cause)
