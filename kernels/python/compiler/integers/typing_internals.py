"""Hooks that have Numba type the user's functions by the rules of `promotion.py`, and keep what emits their code.

They are not Numba's public interface. tests/kernels/test_internals.py fails by name when an upgrade changes them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing import Signature

from ..target import ORIGINAL
from . import promotion
from .ir_internals import callable_of, original


class _Promoted(Signature):
    """One that `promotion.py` gave."""

    numbas: Any  # The nearest for which Numba can emit code. It casts the result back.


class _Typing:
    """Numba's typing context, with the rules of `promotion.py` before its own."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        ours = not keywords and promotion.signature(original(callable_of(function)), arguments)
        if not ours:
            return self._context.resolve_function_type(function, arguments, keywords)
        promoted = _Promoted(ours.return_type, ours.args, None)
        words = tuple(types.uint64 if promotion.is_unsigned(one) else one for one in ours.args)
        promoted.numbas = self._context.resolve_function_type(function, words, {})
        return promoted.numbas and promoted

    def unify_pairs(self, first: Any, second: Any) -> Any:
        return promotion.common_type(first, second) or type(self._context).unify_pairs(self, first, second)

    def unify_types(self, *given: Any) -> Any:
        return type(self._context).unify_types(self, *given)


@contextmanager
def watching(
    classes: tuple[Any, Any], is_promoted: Callable[[FunctionType], bool], lowerings: dict[Any, Any]
) -> Iterator[None]:
    """Meanwhile a clone is typed by our rules if its original `is_promoted`, and `lowerings` are kept, by descriptor.

    `classes` are the back end's `TypeInferer` and `Lower`. numba-cuda has no way to give it others.
    """
    inferer, lower = classes

    def is_clone(code: Any) -> bool:
        return ORIGINAL in code.func_id.func.__globals__

    def begin_typing(self: Any, context: Any, code: Any, *rest: Any) -> None:
        is_due = (
            is_clone(code) and is_promoted(original(code.func_id.func)) and not isinstance(context, _Typing)
        )
        own_typing(self, _Typing(context) if is_due else context, code, *rest)

    def begin_lowering(self: Any) -> None:
        if is_clone(self.func_ir) and not self.generator_info:
            lowerings[self.fndesc], self.promoted = self, self.fndesc.calltypes
            self.fndesc.calltypes = {node: getattr(one, "numbas", one) for node, one in self.promoted.items()}
        own_lowering(self)

    with global_compiler_lock:
        own_typing, own_lowering = inferer.__init__, lower.init
        inferer.__init__, lower.init = begin_typing, begin_lowering
        try:
            yield
        finally:
            inferer.__init__, lower.init = own_typing, own_lowering
