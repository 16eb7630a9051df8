"""Writes the `step` function: for each yield, the code that runs from there to the next.

To resume inside a loop is to run the rest of its body, then the loop again, then what follows it. In all of
that a yield becomes "save, and return". So each piece is ordinary structured code, which Numba types and
optimises as it would the original, and no flag is tested on the way in.
"""

import ast
from collections.abc import Iterator, Mapping
from types import FunctionType
from typing import Any

import numpy as np

from ....language.outputs import finish
from ....language.randomness import RandomStream, own_stream
from .liveness import Point
from .state_layout import Members, Storage, ValueType, is_uniform
from .syntax import Block, Counted, LoweredGenerator, Pause, assign, copied, load, once, pauses

AT = "_yield"  # The state variable with the number of the yield reached, or 0 before the first.


def start(lane: int, s: Any, p: Any, out: Any) -> None:
    """A state of zeros is at the top of the function already."""


def cleared(array: Any) -> Any:
    for index in np.ndindex(array.shape):
        array[index] = 0
    return array


def moved(stream: Any, words: Any) -> RandomStream:
    for index in range(4):
        words[index] = stream.words[index]
    return RandomStream(words)


def may_step_on(out: Any) -> bool:
    """Whether the next step may follow within this call. If so, it has begun. Only a device ever says so."""
    return False


def step_function(generator: LoweredGenerator, points: Mapping[int, Point], storage: Storage) -> FunctionType:
    """A piece that ends at its own yield is looped over directly, which is the inner loop of most generators.

    It goes through the state each time, and never on into another piece's copy of the same lines. The copies may
    round differently, and which of them runs must not depend on where a launch happens to end.
    """
    writer = _Writer(generator, points, storage)
    lane, p, out = generator.parameters
    parameters, body = [lane, writer.s, p, out], []
    for number in points:
        rest = writer.resumed(generator.body, number) if number else generator.body
        code = writer.visit(ast.Module(copied([*rest, ast.Return(None)]), [])).body
        piece = generator.define(parameters, [*writer.restored(number), *code])
        run = ast.Expr(generator.call(piece, *map(load, parameters)))
        is_here = ast.Compare(writer.stored(AT), [ast.Eq()], [ast.Constant(number)])
        goes_on = ast.BoolOp(ast.And(), [is_here, generator.call(may_step_on, load(out))])
        loop = ast.While(ast.Constant(True), [run, ast.If(goes_on, [ast.Continue()], []), ast.Break()], [])
        body.insert(0, ast.If(is_here, [loop if number else run, ast.Return(None)], []))
    return generator.define([lane, generator.fresh("_n"), writer.s, p, out], copied(body))


class _Writer(ast.NodeTransformer):
    def __init__(self, generator: LoweredGenerator, points: Mapping[int, Point], storage: Storage) -> None:
        self._generator, self._points, self._storage = generator, points, storage
        self.s, self._out = generator.fresh("_s"), generator.parameters[2]

    def stored(self, name: str, context: Any = ast.Load) -> ast.Attribute:
        return ast.Attribute(load(self.s), name, context())

    def resumed(self, block: Block, number: int) -> Block:
        """What is left of `block` after the yield `number`."""
        index = next(i for i, statement in enumerate(block) if _holds([statement], number))
        statement: Any = block[index]
        if isinstance(statement, Pause):
            return block[index + 1 :]
        is_in_body = _holds(statement.body, number)
        inner = self.resumed(statement.body if is_in_body else statement.orelse, number)
        if is_in_body and isinstance(statement, ast.While):
            is_last = isinstance(statement, Counted) and not inner
            inner = [_staying(statement, number)] if is_last else self._then_again(inner, statement)
        return [*inner, *block[index + 1 :]]

    def _then_again(self, rest: Block, loop: ast.While) -> Block:
        """The rest of one turn of a loop, and then the loop, unless that turn breaks."""
        index = next((i for i, statement in enumerate(rest) if any(_jumps([statement]))), None)
        if index is None:
            return [*rest, loop]
        before, after = rest[:index], rest[index + 1 :]
        match rest[index]:
            case ast.Break():
                return before
            case ast.Continue():
                return [*before, loop]
            case ast.If(test, body, orelse):
                body, orelse = (self._then_again([*branch, *after], loop) for branch in (body, orelse))
                return [*before, ast.copy_location(ast.If(test, body or [ast.Pass()], orelse), rest[index])]
        # The jump is in the `else` of an inner loop, which leaves no way but a flag.
        rest, going_on = copied(rest), self._generator.fresh("_going_on")
        for block, index in reversed(list(_jumps(rest))):
            block[index : index + 1] = [assign(going_on, isinstance(block[index], ast.Continue)), ast.Break()]
        return [assign(going_on, True), once(rest), ast.If(load(going_on), [loop], [])]

    def restored(self, number: int) -> Block:
        """Variables that are live but may have no value yet get one too, so that they can always be saved."""
        storage, call, found = self._storage, self._generator.call, []
        for name in sorted(
            self._points[number].live - set(self._generator.parameters if number == 0 else ())
        ):
            if name in storage.fixed:
                found.append(assign(name, copied(storage.fixed[name])))
            elif name in storage.arrays:
                found.append(assign(name, self.stored(name)))
            elif name in storage.streams:
                found.append(assign(name, call(RandomStream, self.stored(name))))
            elif name in storage.own_streams:
                found.append(assign(name, call(own_stream, load(self._out))))
            elif name in storage.declared and (
                name in storage.types[number] or name != self._generator.parameters[0]
            ):
                declared = storage.declared[name]
                found.append(
                    assign(name, self._loaded(name, declared, storage.types[number].get(name, declared)))
                )
        return found

    def _loaded(
        self, name: str, declared: ValueType, value_type: ValueType, index: int | None = None
    ) -> ast.expr:
        if isinstance(declared, Members) and isinstance(value_type, Members):
            members = [
                self._loaded(name, *pair, n) if is_uniform(declared) else self._loaded(f"{name}_{n}", *pair)
                for n, pair in enumerate(zip(declared.types, value_type.types, strict=True))
            ]
            return (
                self._generator.call(value_type.maker, *members)
                if value_type.maker
                else ast.Tuple(members, ast.Load())
            )
        value = self.stored(name) if index is None else _item(self.stored(name), index)
        if declared == value_type or not isinstance(value_type, np.dtype):
            return value
        is_real = isinstance(declared, np.dtype) and declared.kind == "c" and value_type.kind != "c"
        return self._generator.call(
            value_type.type, ast.Attribute(value, "real", ast.Load()) if is_real else value
        )

    def _saved(self, name: str, declared: ValueType, value: ast.expr) -> Block:
        if not isinstance(declared, Members):
            return [ast.Assign([self.stored(name, ast.Store)], value)]
        if is_uniform(declared):
            indices = range(len(declared.types))
            return [ast.Assign([_item(self.stored(name), n, ast.Store)], _item(value, n)) for n in indices]
        return [
            one
            for n, value_type in enumerate(declared.types)
            for one in self._saved(f"{name}_{n}", value_type, _item(value, n))
        ]

    def visit_Pause(self, pause: Pause) -> Block:
        names = self._storage.types.get(pause.number, ())
        saves = [one for name in names for one in self._saved(name, self._storage.declared[name], load(name))]
        saves.append(ast.Assign([self.stored(AT, ast.Store)], ast.Constant(pause.number)))
        after: Block = [ast.Return(None)]
        if pause.stays:
            must_pause = ast.UnaryOp(ast.Not(), self._generator.call(may_step_on, load(self._out)))
            after = [ast.If(must_pause, after, []), *self.restored(pause.number)]
        return [ast.copy_location(statement, pause) for statement in (*saves, *after)]

    def visit_Return(self, node: ast.Return) -> Block:
        return [ast.Expr(self._generator.call(finish, load(self._out))), node]

    def visit_Assign(self, node: ast.Assign) -> ast.Assign:
        node.value = self._placed(node.targets[0], node.value)
        return node

    def _placed(self, target: ast.expr, value: ast.expr) -> ast.expr:
        """An array or a stream that outlives a yield is made in the state."""
        storage, call, name = self._storage, self._generator.call, getattr(target, "id", "")
        if (
            isinstance(target, ast.Tuple)
            and isinstance(value, ast.Tuple)
            and len(target.elts) == len(value.elts)
        ):
            value.elts = list(map(self._placed, target.elts, value.elts))
        if name in storage.arrays:
            return call(cleared, self.stored(name))
        if name in storage.own_streams:
            return _item(ast.Tuple([value, call(own_stream, load(self._out))], ast.Load()), 1)
        return call(moved, value, self.stored(name)) if name in storage.streams else value


def _holds(block: Block, number: int) -> bool:
    return any(pause.number == number for pause in pauses(block))


def _staying(loop: ast.While, number: int) -> ast.While:
    """A loop whose turn ends with this yield, and which goes straight on to the next step if it may.

    Not a `while`: the optimiser may copy its test to the foot of the loop, where floats could round differently.
    """
    loop = copied(loop)
    next(pause for pause in pauses(loop.body) if pause.number == number).stays = True
    return loop


def _jumps(block: Block) -> Iterator[tuple[Block, int]]:
    """Where `block` breaks or continues the loop around it."""
    for index, statement in enumerate(block):
        if isinstance(statement, ast.Break | ast.Continue):
            yield block, index
        if isinstance(statement, ast.If):
            yield from _jumps(statement.body)
        if isinstance(statement, ast.If | ast.While | ast.For):
            yield from _jumps(statement.orelse)


def _item(value: ast.expr, index: int, context: Any = ast.Load) -> ast.Subscript:
    return ast.Subscript(value, ast.Constant(index), context())
