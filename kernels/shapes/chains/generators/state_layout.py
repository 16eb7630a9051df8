"""How each variable outlives a yield: as the lane's state, or by being found again."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ....errors import REMADE, error_at
from ....language.outputs import local_array
from ....language.randomness import random_stream
from ....language.state import Variable
from .liveness import Point
from .lowering import static_value
from .syntax import Block, LoweredGenerator, Pause, assign, copied, load, names, within


class Members(NamedTuple):
    """The type of a tuple."""

    maker: type | None  # The class of a named one.
    types: tuple["ValueType", ...]


# A number's type, a tuple's, or the name of a type that cannot be stored as a value.
ValueType = np.dtype[Any] | Members | str

# Compiles a function of (lane, p, out), and gives the types of those of its variables that can be reached.
Inference = Callable[[FunctionType], Mapping[str, ValueType]]

RESERVED = ("_place", "_draws", "_yield")
STREAM = Variable(np.dtype(np.uint64), (4,))


@dataclass(frozen=True)
class Storage:
    state: dict[str, Variable]
    types: dict[int, dict[str, ValueType]]  # For each yield, the type there of each number or tuple to keep.
    declared: dict[str, ValueType]  # The type that each of those is stored in.
    arrays: set[str]  # The local arrays that live in the state all along.
    streams: set[str]  # The random streams that do.
    own_streams: set[str]  # These are the lane's own, which Chains keeps.
    fixed: dict[str, ast.expr]  # These are only ever one parameter, total or constant.


def plan_storage(generator: LoweredGenerator, points: Mapping[int, Point], infer: Inference) -> Storage:
    kept = set().union(*(point.kept for point in points.values()))
    values = {name: found for name, found in _assignments(generator).items() if name in kept}
    state, arrays, streams, own_streams, fixed = {}, set(), set(), set(), {}
    for name, found in values.items():
        calls = [value for value in found if isinstance(value, ast.Call)]
        makers = (
            {id(static_value(generator, call.func)) for call in calls} if len(calls) == len(found) else set()
        )
        if (
            len(found) == 1
            and found[0]
            and _is_fixed(generator, found[0])
            and name != generator.parameters[0]
        ):
            fixed[name] = found[0]
        elif makers == {id(local_array)}:
            arrays.add(name)
        elif makers == {id(random_stream)}:
            numbers = [
                next((k.value for k in c.keywords if k.arg == "number"), c.args and c.args[-1]) for c in calls
            ]
            owners = {getattr(number, "id", "") == generator.parameters[2] for number in numbers}
            if len(owners) == 1:
                (own_streams if owners == {True} else streams).add(name)
    _refuse_second_names(generator, {name for name in arrays | streams if len(values[name]) > 1})
    observed = {
        n: sorted(point.kept - arrays - streams - own_streams - set(fixed)) for n, point in points.items()
    }
    types = _observe(generator, observed, infer)
    declared: dict[str, ValueType] = {}
    for number, found in types.items():
        for name, value_type in found.items():
            declared[name] = _common(generator, number, name, declared.get(name, value_type), value_type)
    for name in sorted({*declared, *arrays, *streams}):
        if name in declared:
            parts = dict(variables(name, declared[name]))
        else:
            parts = {name: STREAM if name in streams else _array(generator, name, values[name])}
        if clash := {part.lower() for part in parts} & {other.lower() for other in (*state, *RESERVED)}:
            cause = f"Two variables that outlive a yield would both be stored as {min(clash)}, if case is ignored."
            _refuse(generator, generator.function.__code__.co_firstlineno, f"{cause} Rename one.")
        state |= parts
    return Storage(state, types, declared, arrays, streams, own_streams, fixed)


def variables(name: str, value_type: ValueType) -> Iterator[tuple[str, Variable]]:
    """A tuple of one type is stored as an array. Any other is stored member by member."""
    if isinstance(value_type, np.dtype):
        yield name, Variable(value_type, ())
    elif isinstance(value_type, Members) and is_uniform(value_type):
        yield name, Variable(np.dtype(value_type.types[0]), (len(value_type.types),))  # pyright: ignore
    elif isinstance(value_type, Members):
        for index, member in enumerate(value_type.types):
            yield from variables(f"{name}_{index}", member)


def is_uniform(value_type: Members) -> bool:
    return len(set(value_type.types)) == 1 and isinstance(value_type.types[0], np.dtype)


def _assignments(generator: LoweredGenerator) -> dict[str, list[ast.expr | None]]:
    """What each variable is assigned: an expression, or None where it is anything more involved."""
    found, plain = defaultdict(list), {}
    for node in within(generator.body):
        if isinstance(node, ast.Assign) and len(node.targets) == 1:
            plain[id(target := node.targets[0])] = node.value
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                pairs = zip(target.elts, node.value.elts, strict=False)
                is_flat = not any(isinstance(part, ast.Starred) for part in (*target.elts, *node.value.elts))
                plain |= {id(part): value for part, value in pairs if is_flat}
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found[node.id].append(plain.get(id(node)))
    return found


def _refuse_second_names(generator: LoweredGenerator, remade: set[str]) -> None:
    """All that one variable is assigned shares one place in the state, so making it again overwrites the last."""
    for node in within(generator.body):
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
                _refuse(generator, node.lineno, REMADE.format(min(found)))


def _is_fixed(generator: LoweredGenerator, value: ast.expr) -> bool:
    match value:
        case ast.Attribute(inner) | ast.UnaryOp(_, inner):
            return _is_fixed(generator, inner)
        case ast.Name(name):
            return name in generator.parameters[1:] or name in generator.namespace
    return isinstance(value, ast.Constant)


def _observe(
    generator: LoweredGenerator, observed: Mapping[int, list[str]], infer: Inference
) -> dict[int, dict[str, ValueType]]:
    """The types are those that Numba gives the same function without its yields."""
    assigned = set(generator.parameters)
    for node in within(generator.body):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            assigned.add(node.id)
        elif isinstance(node, Pause) and (unset := set(observed.get(node.number, ())) - assigned):
            cause = f"`{min(unset)}` outlives this yield, but is assigned only below. Give it a value before the loop."
            _refuse(generator, generator.lines[node.number - 1], cause)
    labels = {(number, name): f"_seen_{number}_{name}" for number, kept in observed.items() for name in kept}

    class Observing(ast.NodeTransformer):
        def visit_Pause(self, pause: Pause) -> Block:
            copies = [
                assign(labels[pause.number, name], load(name)) for name in observed.get(pause.number, ())
            ]
            return [ast.copy_location(copy, pause) for copy in (*copies, ast.Pass())]

    body = Observing().visit(ast.Module(copied(generator.body), [])).body
    found = infer(generator.define(generator.parameters, body))
    return {
        number: {name: found[labels[number, name]] for name in kept if labels[number, name] in found}
        for number, kept in observed.items()
    }


def _common(generator: LoweredGenerator, number: int, name: str, a: ValueType, b: ValueType) -> ValueType:
    """A type that holds every value of both exactly."""
    line = generator.lines[number - 1]
    if isinstance(b, str):
        _refuse(
            generator,
            line,
            f"`{name}` is needed after this yield, but {b} cannot be kept. Numbers and tuples can, and so can a "
            "variable that is only ever assigned a local_array(...), a random_stream(...) or an input. Make a view "
            "again after the yield. To swap two arrays, make one with a first axis of 2, and swap its index.",
        )
    if (
        isinstance(a, Members)
        and isinstance(b, Members)
        and (a.maker, len(a.types)) == (b.maker, len(b.types))
    ):
        pairs = zip(a.types, b.types, strict=True)
        return Members(a.maker, tuple(_common(generator, number, name, *pair) for pair in pairs))
    if isinstance(a, np.dtype) and isinstance(b, np.dtype):
        wide = np.promote_types(a, b)
        if not any(one.kind in "iu" and one.itemsize == 8 and wide.kind not in "iu" for one in (a, b)):
            return wide
    first, second = ("a tuple" if isinstance(one, Members) else one for one in (a, b))
    return _refuse(
        generator,
        line,
        f"`{name}` is {second} at this yield and {first} at an earlier one, and no type holds both exactly. "
        "Give it one type throughout, such as 0.0 for 0, or use two names.",
    )


def _array(generator: LoweredGenerator, name: str, calls: list[Any]) -> Variable:
    found = set()
    for call in calls:
        try:
            made = eval(
                compile(ast.fix_missing_locations(ast.Expression(call)), "", "eval"),
                dict(generator.namespace),
            )
        except Exception:
            cause = "local_array() needs a shape and a type written as numbers or module-level constants."
            _refuse(generator, call.lineno, cause)
        found.add(Variable(made.dtype, made.shape))
    if len(found) > 1:
        _refuse(
            generator, calls[-1].lineno, f"`{name}` outlives a yield with two shapes or types. Use two names."
        )
    return found.pop()


def _refuse(generator: LoweredGenerator, line: int, cause: str) -> NoReturn:
    raise error_at(generator.function.__code__.co_filename, line, cause)
