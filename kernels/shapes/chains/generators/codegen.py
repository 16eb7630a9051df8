"""Writes the `step` function: for each yield, the code that runs from there to the next.

In such a piece a yield becomes "save, and return". So each is ordinary structured code, which Numba types and
optimises as it would the original, and no flag is tested on the way in.
"""

import ast
from types import FunctionType
from typing import Any

import numpy as np

from ....language.outputs import finish
from ....language.randomness import RandomStream, own_stream
from ....python.compiler.primitives import never_copied
from ....python.transforms.stand_ins import filled, plain
from ....python.transforms.syntax import Block, assign, copied, item, last_of, load, placed_at
from .flags import NUMBER_BITS, Flags
from .liveness import Liveness
from .lowered import Counted, LoweredGenerator, Pause
from .resuming import resumed
from .state_layout import Storage
from .stepping import hold_steps, may_step_on, may_turn_again, release_steps, turns_between, turns_left
from .value_types import Members, ValueType, integers_in, is_storable, is_uniform, placeholder, tuple_of

AT = "_yield"  # The state variable with the number of the yield reached, or 0 before the first.


def start(lane: int, s: Any, p: Any, out: Any) -> None:
    """A state of zeros is at the top of the function already."""


def copy_into(array: Any, source: Any) -> None:
    for index in np.ndindex(array.shape):
        array[index] = source[index]


def moved(stream: Any, words: Any) -> RandomStream:
    for index in range(4):
        words[index] = stream.words[index]
    return RandomStream(words)


def step_function(
    generator: LoweredGenerator, liveness: Liveness, storage: Storage, flags: Flags
) -> FunctionType:
    """A piece that ends at its own yield is looped over directly, which is the inner loop of most generators.

    It goes through the state each time, and never on into another piece's copy of the same lines. The copies may
    round differently, and which of them runs must not depend on where a launch happens to end.
    """
    writer = _Writer(generator, liveness, storage, flags)
    lane, p, out = generator.parameters
    parameters, body = [lane, writer.s, p, out], []
    for number in liveness.points:
        rest = resumed(generator.body, number, []) if number else generator.body
        code = writer.visit(ast.Module(copied([*rest, ast.Return(None)]), [])).body
        piece = generator.define(parameters, [*writer.restored(number), *code])
        run = ast.Expr(generator.call(piece, *map(load, parameters)))
        is_here = ast.Compare(writer.reached(), [ast.Eq()], [ast.Constant(number)])
        goes_on = ast.BoolOp(ast.And(), [is_here, generator.call(may_step_on, load(out))])
        release = ast.Expr(generator.call(release_steps, load(out)))
        once = ast.Expr(generator.call(never_copied))
        turn = [once, run, release, ast.If(goes_on, [ast.Continue()], []), ast.Break()]
        loop = ast.While(ast.Constant(True), turn, [])
        body.insert(0, ast.If(is_here, [loop if number else run, ast.Return(None)], []))
    return generator.define([lane, generator.fresh("_n"), writer.s, p, out], copied(body))


class _Writer(ast.NodeTransformer):
    def __init__(
        self, generator: LoweredGenerator, liveness: Liveness, storage: Storage, flags: Flags
    ) -> None:
        self._generator, self._points, self._storage, self._flags = generator, liveness.points, storage, flags
        self._unset = liveness.unset
        self.s, self._out = generator.fresh("_s"), generator.parameters[2]

    def stored(self, name: str, context: Any = ast.Load) -> ast.Attribute:
        return ast.Attribute(load(self.s), name, context())

    def reached(self) -> ast.expr:
        """The number of the yield at which the lane is."""
        mask = ast.Constant(2**NUMBER_BITS - 1)
        return ast.BinOp(self.stored(AT), ast.BitAnd(), mask) if self._flags.are_stored else self.stored(AT)

    def restored(self, number: int) -> Block:
        """Variables that are live but may have no value yet get one too, so that they can always be saved."""
        storage, call = self._storage, self._generator.call
        found = self._flags.restored(number, self.stored(AT))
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
            elif name in storage.types[number]:
                found.append(
                    assign(name, self._loaded(name, storage.declared[name], storage.types[number][name]))
                )
            elif name in self._unset[number]:
                versions = [*filter(is_storable, storage.versions.get(name, ()))]
                found += [assign(name, placeholder(self._generator, versions))] if versions else []
        return found

    def _loaded(
        self, name: str, declared: ValueType, value_type: ValueType, index: int | None = None
    ) -> ast.expr:
        if isinstance(declared, Members) and isinstance(value_type, Members):
            members = [
                self._loaded(name, *pair, n) if is_uniform(declared) else self._loaded(f"{name}_{n}", *pair)
                for n, pair in enumerate(zip(declared.types, value_type.types, strict=True))
            ]
            return tuple_of(self._generator, value_type, members)
        value = self.stored(name) if index is None else item(self.stored(name), index)
        if not isinstance(value_type, np.dtype):
            return value
        if declared != value_type:
            is_real = isinstance(declared, np.dtype) and declared.kind == "c" and value_type.kind != "c"
            value = ast.Attribute(value, "real", ast.Load()) if is_real else value
            value = self._generator.call(value_type.type, value)
        ends = integers_in(value_type)
        return self._generator.call(plain, value, *map(ast.Constant, ends)) if ends else value

    def _saved(self, name: str, declared: ValueType, value: ast.expr) -> Block:
        if not isinstance(declared, Members):
            return [ast.Assign([self.stored(name, ast.Store)], value)]
        if is_uniform(declared):
            indices = range(len(declared.types))
            return [ast.Assign([item(self.stored(name), n, ast.Store)], item(value, n)) for n in indices]
        return [
            one
            for n, value_type in enumerate(declared.types)
            for one in self._saved(f"{name}_{n}", value_type, item(value, n))
        ]

    def visit_Counted(self, loop: Counted) -> Block:
        last = loop.body[-1]
        has_steps = any(isinstance(one, Pause) and one.stays for one in ast.walk(loop))
        self.generic_visit(loop)
        if has_steps:
            loop.body.insert(0, ast.Expr(self._generator.call(never_copied)))
        if isinstance(last, Pause) and last.turns:
            return [ast.Expr(self._generator.call(hold_steps, load(self._out), load(last.turns))), loop]
        return [loop]

    def visit_Pause(self, pause: Pause) -> Block:
        storage, call, number = self._storage, self._generator.call, pause.number
        names = storage.types.get(number, ())
        saves = [one for name in names for one in self._saved(name, storage.declared[name], load(name))]
        for name in sorted(storage.copied & self._points[number].kept if number in self._points else ()):
            stored = self.stored(name)
            copy = (
                call(copy_into, stored, load(name))
                if name in storage.arrays
                else call(moved, load(name), stored)
            )
            saves.append(ast.Expr(copy))
        saves.append(ast.Assign([self.stored(AT, ast.Store)], self._flags.packed(number)))
        after: Block = [ast.Return(None)]
        if turns := pause.turns:
            left = call(turns_left, load(self._out), load(turns))
            after = [*self._saved(turns, storage.declared[turns], left), *after]
        if pause.stays:
            must_pause = ast.UnaryOp(
                ast.Not(), call(may_turn_again if turns else may_step_on, load(self._out))
            )
            after = [ast.If(must_pause, after, []), *self.restored(number)]
            after += [assign(turns, call(turns_between, load(self._out), load(turns)))] if turns else []
        return placed_at(pause, [*saves, *after])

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
        if name in storage.copied:
            return value
        if name in storage.arrays:
            return call(filled, self.stored(name), ast.Constant(0))
        if name in storage.own_streams:
            return last_of(value, call(own_stream, load(self._out)))
        return call(moved, value, self.stored(name)) if name in storage.streams else value
