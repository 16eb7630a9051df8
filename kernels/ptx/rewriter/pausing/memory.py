"""Copies a paused block's local and shared variables to its slot, and back."""

import math
from dataclasses import replace

from ...lowering.stack import STACK
from ...syntax import Module, Statement, Symbol, code
from ..runtime import BLOCK_BYTES, SlotLayout, call
from .context import Context
from .resuming import FRAME

MOST_SHARED_BYTES = 48 * 1024
MIXER = 0x9E3779B97F4A7C15


class BlockMemory:
    """The variables that the kernel names. A function that stays a call holds no pause, so its own do not matter."""

    def __init__(self, context: Context, module: Module, dynamic_bytes: int) -> None:
        self._context, self._kernel = context, context.kernel
        named = {name for block in context.graph.blocks.values() for one in block for name in one.names()}
        named |= {
            name
            for function in module.functions.values()
            for one in function.instructions()
            for name in one.names()
        }
        for owner in (module, self._kernel):
            owner.variables = [_aligned(one) for one in owner.variables]
        variables = [one for one in (*module.variables, *self._kernel.variables) if one.name in named]
        self._local = {one.name: one.size // 4 for one in variables if one.space == "local"}
        self._shared = {one.name: one.size for one in variables if one.space == "shared" and one.size}
        dynamic = [one.name for one in variables if one.space == "shared" and not one.size]
        if dynamic and dynamic_bytes:
            self._shared[dynamic[0]] = dynamic_bytes  # All lie at one address.
        self._padding = sum(one.alignment for one in variables if one.space == "shared")
        self._placed = [one.name for one in variables if one.space in ("local", "shared", "const")]
        self._pointers: dict[str, str] = {}

    @property
    def has_shared(self) -> bool:
        return bool(self._shared)

    @property
    def has_room(self) -> bool:
        """Whether the runtime's `Block` fits in shared memory too."""
        return sum(self._shared.values()) + self._padding + BLOCK_BYTES <= MOST_SHARED_BYTES

    def add_frame(self, words: int) -> int:
        """Returns where it begins among a thread's words."""
        stack = self._local.pop(STACK, 0)  # It comes last, so that a checkpoint can leave out its unused end.
        first = 1 + sum(self._local.values())
        self._kernel.variables.append(Symbol("local", FRAME, "b32", max(1, words), 8))
        self._local |= {FRAME: words, STACK: stack} if stack else {FRAME: words}
        return first

    def layout(self, block: tuple[int, int, int]) -> SlotLayout:
        return SlotLayout(block, sum(map(_padded, self._shared.values())), 1 + sum(self._local.values()))

    def addresses(self) -> tuple[str, list[Statement]]:
        """A register, and the code that leaves in it a digest of where the user's variables lie."""
        digest, address = self._kernel.register("b64"), self._kernel.register("b64")
        lines = [f"mov.u64 {digest}, 0"]
        for name in self._placed:
            lines += [f"mov.u64 {address}, {name}", f"mad.lo.u64 {digest}, {digest}, {MIXER}, {address}"]
        return digest, code(";".join(lines))

    def pointers(self) -> tuple[list[str], list[Statement]]:
        """The registers by which the moves find the variables, and the code that sets them."""
        spaces = dict.fromkeys(self._local, "local") | dict.fromkeys(self._shared, "shared")
        self._pointers = {name: self._kernel.register("b64") for name in spaces}
        lines = [f"cvta.{space}.u64 {self._pointers[name]}, {name}" for name, space in spaces.items()]
        return list(self._pointers.values()), code(";".join(lines))

    def move_local(self, is_saving: bool) -> list[Statement]:
        found, first = [], 1
        for name, words in self._local.items():
            if name == STACK:  # Its first word tells how much of it is in use.
                used = self._kernel.register("b32")
                found += self._move("local", name, is_saving, first, 1)
                found += code(f"ld.u32 {used}, [{self._pointers[name]}]; shr.u32 {used}, {used}, 2")
                found += self._move("local", name, is_saving, first, used)
            elif words:
                found += self._move("local", name, is_saving, first, words)
            first += words
        return found

    def move_shared(self, is_saving: bool) -> list[Statement]:
        found, offset = [], 0
        for name, size in self._shared.items():
            found += self._move("shared", name, is_saving, offset, size)
            offset += _padded(size)
        return found

    def _move(self, space: str, name: str, is_saving: bool, *extent: int | str) -> list[Statement]:
        own, pointer = self._context.own, self._pointers[name]
        return call(self._kernel, f"move_{space}", own.control, own.block, int(is_saving), pointer, *extent)


def _padded(size: int) -> int:
    return size + -size % 16


def _aligned(variable: Symbol) -> Symbol:
    """So that it can be copied in the widest words that its size allows."""
    if variable.space == "local":
        size = variable.size + -variable.size % 4
        return replace(variable, type="b8", count=size, alignment=max(variable.alignment, math.gcd(size, 8)))
    is_shared = variable.space == "shared"
    return (
        replace(variable, alignment=max(variable.alignment, math.gcd(variable.size, 16)))
        if is_shared
        else variable
    )
