"""All of the compiler that relies on parts of Numba which are not its public interface.

tests/kernels/test_internals.py fails by name when an upgrade changes one of them.
"""

import pickle
import re
import traceback
from collections.abc import Iterator
from typing import Any

from numba.core import codegen, serialize
from numba.core.compiler import Compiler, CompileResult
from numba.core.lowering import Lower
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typeinfer import TypeInferer

COMPILER_CLASSES = TypeInferer, Lower


class Wording:
    """Patterns in the text of Numba's errors."""

    COLOUR = re.compile(r"\x1b\[[0-9;]*m")
    PLACE = re.compile(r'File "(.+?)", line (\d+)|\((.+?), line (\d+)\)')
    PREAMBLE = re.compile(r"Failed in .* pipeline|Enable logging|\s*$")
    INTERNAL = re.compile(r"Internal error|Illegal IR|op-code|variable '\$|in signature|global name '_")
    UNDEFINED = re.compile(r"NameError: name '(\w+)' is not defined")
    ALLOCATES = re.compile(r"NRT required|Only accept returning of array passed into")
    NO_MATCHING_CALL = re.compile(r">>> (\w+)\((.*)\)\s*\n")
    NO_ATTRIBUTE = re.compile(r"Unknown attribute '(\w+)' of type (\w+)")
    NOT_IN_MODULE = re.compile(r"Unknown attribute '(\w+)' of type Module\(<module '([\w.]+)'")
    NO_LOWERING = re.compile(r"No definition for lowering (?:<.*?(\w+)'?>|([\w.]+))\(")
    NEVER_ASSIGNED = re.compile(r"Variable '(\w+)' is not defined")
    NO_FIELD = re.compile(r"Field '(\w+)' was not found|^'(\w+)'$")
    SETS_STATE = re.compile(r"(?:setattr: \(|lowering )State\(.*\)\.(\w+) =")
    UNTYPED_GLOBAL = re.compile(
        r"Untyped global name '([^\W_]\w*)': Cannot determine Numba type of <class '(.+?)'>"
    )


def types_in(compiled: Any) -> dict[str, Any]:
    """By variable. They are named as in `x.1`, and temporaries begin with `$`."""
    return compiled.type_annotation.typemap


def lines_on_stack(error: Exception) -> Iterator[tuple[str, int]]:
    """The files and lines that Numba was compiling when it raised, from the inside out."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        place: Any = frame.f_locals.get("loc")
        if getattr(place, "line", None):
            yield place.filename, place.line


def compiled_for(dispatcher: Any, argument_types: tuple[Any, ...]) -> Any:
    dispatcher.compile(argument_types)
    return dispatcher.overloads[argument_types]


def call_and_catch(context: Any, builder: Any, compiled: Any, arguments: list[Any]) -> Any:
    """Emit a call of a compiled function, and give whether it raised."""
    context.add_linking_libs([compiled.library])
    status, _ = context.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, arguments)
    return status.is_error


def call(context: Any, builder: Any, compiled: Any, arguments: list[Any]) -> Any:
    """Emit a call of a compiled function, whose exception passes on."""
    context.add_linking_libs([compiled.library])
    return context.call_internal(builder, compiled.fndesc, compiled.signature, arguments)


def range_iterator(context: Any, builder: Any, range_type: Any, values: Any, count: Any) -> Any:
    """An iterator over a range that takes `count` turns. With None, Numba counts them."""
    iterator = context.get_function("getiter", range_type.iterator_type(range_type))(builder, [values])
    if count is not None:
        builder.store(count, context.make_helper(builder, range_type.iterator_type, iterator).count)
    return iterator


def value_of(structure: Any) -> Any:
    """The LLVM value of a structure that was filled field by field."""
    return structure._getvalue()


class _HelperLibrary(codegen.JITCodeLibrary):
    """A helper is only ever inlined. Machine code for it, at each depth of calls, would triple the compile."""

    def _optimize_functions(self, ll_module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()  # What its callers link with.
        for module, linkage in (
            (self._shared_module, "linkonce_odr"),
            (self._final_module, "available_externally"),
        ):
            for function in module.functions:
                if not function.is_declaration and (
                    module is self._final_module or function.linkage.name == "external"
                ):
                    function.linkage = linkage
        super()._finalize_final_module()


class HelperCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _HelperLibrary(target.codegen(), "helper"), *rest)


class Entry:
    """Machine code that Python can call. It pickles as Numba's own cache would store it."""

    _state = b""  # What it was unpickled from. Numba cannot pickle such code again.

    def __init__(self, compiled: Any) -> None:
        self._compiled = compiled

    def __call__(self, *words: Any) -> None:
        self._compiled.entry_point(*words)

    def __getstate__(self) -> bytes:
        if self._compiled.library.has_dynamic_globals:
            raise pickle.PicklingError(
                "it holds addresses in this process, of a ctypes function or a large array"
            )
        return self._state or serialize.dumps(self._compiled._reduce())

    def __setstate__(self, state: bytes) -> None:
        rtsys.initialize(cpu_target.target_context)
        self._state = state
        self._compiled = CompileResult._rebuild(cpu_target.target_context, *pickle.loads(state))
