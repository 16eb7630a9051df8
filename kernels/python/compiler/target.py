"""Turns plain functions into one back end's compiled ones.

A function is cloned with each name it reads rebound: helpers to their own compiled clones, and
Slicewise's primitives to this target's. The user's modules are never changed.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import CellType, FunctionType, ModuleType
from typing import Any

from ...cpp.function import CFunction
from ...errors import Note, WorkloadError, error_at
from ...introspection.references import plain_function, references
from ..transforms.decorators import ChosenByType
from ..transforms.substitutes import Platform

KERNEL_NAME = "slicewise"  # Within machine code that names its functions.
ORIGINAL = "__original__"  # Among the globals of a clone: the function that it was made from.


class Target(ABC):
    platform: Platform
    compiler_classes: tuple[type, type]  # Those with which its Numba infers types, and emits LLVM.
    warp_size: int
    longest_tile: (
        int  # The most items that a thread takes between two reads of the clock, unless they are light.
    )
    block_counters: int  # How many 32-bit counters a block may keep in its own memory.
    strip_rows = 1  # How many rows of a grid a thread takes at once, to have more loads under way.

    def __init__(self) -> None:
        self.replacements: dict[FunctionType, Any] = {}
        self.variants: dict[Any, ChosenByType] = {}  # The helpers with several signatures, by their stubs.
        self._cloning: list[FunctionType] = []

    @property
    @abstractmethod
    def kind(self) -> str:
        """The kind of device that it compiles for. Devices of one kind give the same floats."""

    @abstractmethod
    def entry(self, function: Any) -> Any:
        """The machine code of a function whose arguments are all words, in the form that the back end loads."""

    @abstractmethod
    def kernel(self, function: Any, register_limits: Sequence[tuple[int, int]] = ()) -> Any:
        """The same for a function whose first arguments are its block's number and the number of blocks."""

    @abstractmethod
    def jit(self, function: FunctionType) -> Any:
        """A dispatcher that compiled code can call. It is always inlined."""

    @abstractmethod
    def intrinsic(self, definition: Callable[..., Any]) -> Any: ...

    @abstractmethod
    def overload(self, stub: Callable[..., Any], choose: Callable[..., Any]) -> None: ...

    @abstractmethod
    def like_a_record(self, type_class: type) -> None:
        """Represent values of this subclass of Numba's `Record` as those of a `Record`."""

    @abstractmethod
    def like_a_pointer(self, type_class: type) -> None:
        """Represent values of this class of Numba types as bare pointers."""

    @abstractmethod
    def compile(self, dispatcher: Any, argument_types: tuple[Any, ...]) -> Any:
        """Numba's compile result for a function that other compiled code calls."""

    def copies(self) -> int:
        """How many light items share one turn of the loop, in the sweep that is being compiled."""
        return 1

    def pausable(self, kernel: Any, block_size: int, addresses: Any) -> Any:
        """The last `kernel`, rewritten to pause anywhere, and its machine code. Raises if that cannot be done."""
        raise WorkloadError("only a GPU's launches can")

    def c_function(self, function: CFunction) -> Any:
        """What compiled code calls in its place."""
        raise WorkloadError(function._refusal())

    def read_sources_as(self, first_format: int) -> None:
        """Give functions in C++ the meaning that they had when a campaign began in this format."""
        return

    def calls_floats(self) -> bool:
        """Whether a function in C++ that its code calls computes with floats."""
        return False

    def notes(self) -> list[Note]:
        """Of the functions in C++ that it has compiled calls of."""
        return []

    def replace(self, plain: Any, replacement: Any) -> None:
        self.replacements[plain] = self.translate(replacement)

    def replace_by_type(self, plain: Any, choose: Callable[..., Any]) -> None:
        """Compile a call of `plain` as the function that `choose` picks, given the arguments' types."""
        self.replacements[plain] = self._by_type(plain.__name__, choose)

    def _by_type(self, name: str, choose: Callable[..., Any]) -> Any:
        def stub(*arguments: Any) -> None: ...

        stub.__name__ = stub.__qualname__ = name
        self.overload(stub, lambda *types: self.clone(choose(*types)))
        return stub

    def translate(self, value: Any) -> Any:
        if isinstance(value, ChosenByType):
            self.variants[stub := self._by_type(value.decoration.function.__name__, value.choose)] = value
            return stub
        if isinstance(value, CFunction):
            return self.c_function(value)
        function = plain_function(value)
        if function is None:
            return value
        if function not in self.replacements:
            self.replacements[function] = self.jit(self.clone(function))
        return self.replacements[function]

    def clone(self, function: FunctionType) -> FunctionType:
        code = function.__code__
        if function in self._cloning:
            cause = (
                f"{code.co_name} calls itself, which a GPU cannot do. Loop, with a local_array as the stack."
            )
            raise error_at(code.co_filename, code.co_firstlineno, cause)
        if code.co_flags & inspect.CO_GENERATOR:
            cause = f"{code.co_name} has a `yield`, so a plain call of it would do nothing. Call it with `yield from`."
            raise error_at(code.co_filename, code.co_firstlineno, cause)
        self._cloning.append(function)
        reached = ModuleType("reached")
        for path, value in references(function).items():
            holder = reached
            for name in path[:-1]:
                holder = vars(holder).setdefault(name, ModuleType(name))
            if not isinstance(value, ModuleType) or not hasattr(holder, path[-1]):
                setattr(holder, path[-1], self.translate(value))
        self._cloning.pop()
        # Unpickling machine code imports its module, and a new worker has not loaded the user's.
        names = {**vars(reached), "__name__": __name__, "__builtins__": function.__builtins__}
        names[ORIGINAL] = function
        cells = tuple(CellType(names.get(name)) for name in code.co_freevars)
        clone = FunctionType(code, names, function.__name__, function.__defaults__, cells)
        clone.__kwdefaults__ = function.__kwdefaults__
        return clone
