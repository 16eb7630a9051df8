"""How each variable outlives a yield: as the lane's state, or by being found again."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....errors import REMADE
from ....graphs import reachable
from ....language.outputs import local_array
from ....language.randomness import random_stream
from ....language.state import Variable
from ....python.transforms.array_shapes import KnownValues
from ....python.transforms.stand_ins import cuda_local_array, zeros
from ....python.transforms.syntax import Block, assign, assignments, copied, load, names, within
from .liveness import Liveness
from .lowered import LoweredGenerator, Pause
from .value_types import Inference, Members, ValueType, is_storable, is_uniform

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
    copied: set[str]  # These arrays and streams are made outside the state, and copied in at each yield.
    versions: dict[str, list[ValueType]]  # All the types that each variable has, anywhere.


def plan_storage(generator: LoweredGenerator, liveness: Liveness, infer: Inference) -> Storage:
    points = liveness.points
    kept = set().union(*(point.kept for point in points.values()))
    values = {name: found for name, found in assignments(generator.body).items() if name in kept}
    state, arrays, streams, own_streams, fixed = {}, set(), set(), set(), {}
    for name, found in values.items():
        calls = [value for value in found if isinstance(value, ast.Call)]
        makers = {id(generator.static(call.func)) for call in calls} if len(calls) == len(found) else set()
        if (
            len(found) == 1
            and found[0]
            and _is_fixed(generator, found[0])
            and name != generator.parameters[0]
        ):
            fixed[name] = found[0]
        elif makers and makers <= {id(local_array), id(cuda_local_array), id(zeros)}:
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
    types, versions = _observe(generator, observed, infer)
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
            generator.refuse(generator.function.__code__.co_firstlineno, f"{cause} Rename one.")
        state |= parts
    viewed = {name for name in arrays | streams if _outlived_by_a_view(generator, liveness, versions, name)}
    return Storage(state, types, declared, arrays, streams, own_streams, fixed, viewed, versions)


def variables(name: str, value_type: ValueType) -> Iterator[tuple[str, Variable]]:
    """A tuple of one type is stored as an array. Any other is stored member by member."""
    if isinstance(value_type, np.dtype):
        yield name, Variable(np.dtype(value_type.name), ())
    elif isinstance(value_type, Members) and is_uniform(value_type):
        yield name, Variable(np.dtype(str(value_type.types[0])), (len(value_type.types),))  # pyright: ignore
    elif isinstance(value_type, Members):
        for index, member in enumerate(value_type.types):
            yield from variables(f"{name}_{index}", member)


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
                generator.refuse(node.lineno, REMADE.format(min(found)))


def _outlived_by_a_view(
    generator: LoweredGenerator, liveness: Liveness, versions: Mapping[str, list[ValueType]], name: str
) -> bool:
    """Whether a view of an array or a stream may be read after that is made again."""
    statements = [node for node in within(generator.body) if isinstance(node, ast.Assign | ast.For)]
    borrowed = {other for other, found in versions.items() if not all(map(is_storable, found))}
    parts = [
        (one.targets, one.value) if isinstance(one, ast.Assign) else ([one.target], one.iter)
        for one in statements
    ]
    flows = [(names([value], ast.Load), names(targets, ast.Store) & borrowed) for targets, value in parts]
    views = set(reachable([name], lambda view: (one for read, made in flows if view in read for one in made)))
    makers = [one for one in statements if isinstance(one, ast.Assign) and name in names([one], ast.Store)]
    return any(liveness.after[one].kept & views - {name} for one in makers if one in liveness.after)


def _is_fixed(generator: LoweredGenerator, value: ast.expr) -> bool:
    match value:
        case ast.Attribute(inner) | ast.UnaryOp(_, inner):
            return _is_fixed(generator, inner)
        case ast.Name(name):
            return name in generator.parameters[1:] or name in generator.namespace
    return isinstance(value, ast.Constant)


def _observe(
    generator: LoweredGenerator, observed: Mapping[int, list[str]], infer: Inference
) -> tuple[dict[int, dict[str, ValueType]], dict[str, list[ValueType]]]:
    """The types that Numba gives the same function without its yields: at each yield, and anywhere."""
    assigned = set(generator.parameters)
    for node in within(generator.body):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            assigned.add(node.id)
        elif isinstance(node, Pause) and (unset := set(observed.get(node.number, ())) - assigned):
            cause = f"`{min(unset)}` outlives this yield, but is assigned only below. Give it a value before the loop."
            generator.refuse(generator.lines[node.number - 1], cause)
    labels = {(number, name): f"_seen_{number}_{name}" for number, kept in observed.items() for name in kept}

    class Observing(ast.NodeTransformer):
        def visit_Pause(self, pause: Pause) -> Block:
            copies = [
                assign(labels[pause.number, name], load(name)) for name in observed.get(pause.number, ())
            ]
            return [ast.copy_location(copy, pause) for copy in (*copies, ast.Pass())]

    body = Observing().visit(ast.Module(copied(generator.body), [])).body
    found = infer(generator.define(generator.parameters, body))
    versions: dict[str, list[ValueType]] = {}
    for version, value_type in sorted(found.items(), key=lambda pair: pair[0]):
        if value_type not in (known := versions.setdefault(version.partition(".")[0], [])):
            known.append(value_type)
    at_yields = {
        number: {name: found[labels[number, name]] for name in kept if labels[number, name] in found}
        for number, kept in observed.items()
    }
    return at_yields, versions


def _common(generator: LoweredGenerator, number: int, name: str, a: ValueType, b: ValueType) -> ValueType:
    """A type that holds every value of both exactly."""
    line = generator.lines[number - 1]
    if isinstance(b, str):
        generator.refuse(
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
    return generator.refuse(
        line,
        f"`{name}` is {second} at this yield and {first} at an earlier one, and no type holds both exactly. "
        "Give it one type throughout, such as 0.0 for 0, or use two names.",
    )


def _array(generator: LoweredGenerator, name: str, calls: list[Any]) -> Variable:
    found = set()
    for call in calls:
        try:
            layout = KnownValues(generator, {}).evaluate(call)
        except Exception:
            generator.refuse(
                call, "This array needs a shape and a type that follow from the parameters and constants."
            )
        found.add(Variable(layout.dtype, layout.shape))
    if len(found) > 1:
        generator.refuse(
            calls[-1].lineno, f"`{name}` outlives a yield with two shapes or types. Use two names."
        )
    return found.pop()
