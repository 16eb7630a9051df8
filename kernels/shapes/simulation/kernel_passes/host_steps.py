"""Runs the function of a host step as a coroutine, which stops at each operation that it asks for.

A process that takes the step up from a checkpoint calls the function again. Up to the operation that was under way,
that is a *replay*: nothing is launched, written, emitted or printed, and each read gives what the journal holds.
All that it asks for must have the checksum that it had before. Only its text may differ, as when it prints a time.
"""

import io
import operator
import pickle
import random
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ....cuda_kernels.bound import Values, block_and_shared, dimensions
from ....cuda_kernels.compiling import CompiledKernel
from ....cuda_kernels.declaration import Kernel, running_step
from ....cuda_kernels.values import Array, digest_of_array, normalised
from ....errors import ItemError, ResultError, WorkloadError, users_traceback
from ....introspection.fingerprint import Walk
from ....python.interpreter.outputs import record_of
from ..bound import MOST_OPERATIONS, PASSES_PER_STEP, BoundSimulation
from .coroutine import Coroutine
from .forms import ASSIGN, ASSIGN_BLOCK, KernelForms
from .operations import Operation, Operations, StepJournal
from .repeats import PackedLaunch
from .resident import ResidentKernels

MOST_READ_BYTES = 2**30
MOST_OUTPUTS = 4096  # After so many records, or pieces of text, a checkpoint can come.
REPLAYED_AT_ONCE, COMPILER_WAIT = 1024, 0.1  # Between two signs of life: operations, and seconds.


class OuterVariables:
    """What the functions of host steps can reach by name. A new process would find it as it was at first."""

    def __init__(self, bound: BoundSimulation) -> None:
        self._functions = [one.function for one in bound.passes if one.is_step]
        self._at_first, self._calls = self._digests(), 0

    def before_call(self) -> None:
        """A swap of two variables is undone by the next, so the checks at checkpoints could all miss it."""
        self._calls += 1
        if self._calls.bit_count() == 1 or self._calls <= len(self._functions) + 1:
            self.check_unchanged()

    def check_unchanged(self) -> None:
        if changed := sorted({name for name, _ in self._digests().items() ^ self._at_first.items()}):
            raise ResultError(
                f"A host step has changed {', '.join(changed)}, which no checkpoint holds. Keep what a later step "
                "needs in the state, emit what you want to look at, and make anything else a variable of the function."
                " For random numbers, that is such as np.random.default_rng([seed, step])."
            )

    def _digests(self) -> dict[str, str]:
        if not self._functions:
            return {}
        found = _StateWalk(lambda function: "", tuple(self._functions), {}).finish().digests
        return found | {"the state of np.random": pickle.dumps(np.random.get_state()).hex()}


class _StateWalk(Walk):
    """It also sees how far random numbers and iterators have come."""

    def _text(self, value: Any) -> str:
        if value is random:
            return repr(random.getstate())
        if isinstance(value, np.random.Generator):
            return repr(value.bit_generator.state)
        if type(value) in (np.random.RandomState, random.Random):
            return pickle.dumps(value).hex()
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            frame = getattr(value, "gi_frame", None)
            return repr((value, operator.length_hint(value), frame and (frame.f_lasti, frame.f_locals)))
        return super()._text(value)


class _Diverged(BaseException):
    """It is no `Exception`, so that the function does not catch it and go on."""


class HostStep:
    """One call of the function. `Kernel` and `StateArray` find it in `running_step`."""

    def __init__(
        self,
        bound: BoundSimulation,
        kernels: ResidentKernels,
        forms: KernelForms,
        coroutine: Coroutine,
        pass_index: int,
        journal: StepJournal,
        finish: Callable[[], None],
    ) -> None:
        self._bound, self._kernels, self._forms, self._journal = bound, kernels, forms, journal
        self._step, self._k = pass_index // PASSES_PER_STEP - 1, pass_index % PASSES_PER_STEP
        self._finish, self.address_of = finish, kernels.memory.address_of
        self._replayed = len(journal.checks) - 1  # So many requests have been met before.
        self._count = self._read_bytes = self._prints = 0  # The prints are those since the last request.
        self._records, self._text = list[tuple[Any, ...]](), list[str]()
        self._coroutine = coroutine

    def operations(self, s: Any, p: Any) -> Operations:
        return self._coroutine.call(partial(self._call, s, p), self._print)

    # What the function can ask for.

    def launch(self, kernel: Kernel, grid: Any, block: Any, shared: Any, args: Sequence[Any]) -> None:
        how = kernel, grid, block, shared
        compiled, grid, title, arguments = self._kernels.repeats.recall(how, args) or self._packed(how, args)
        if self._is_new(b"".join([title, *arguments])):
            self._ask(launch=self._kernels.launch(compiled, grid, arguments, self._origin()))

    def read(self, view: Array) -> NDArray[Any]:
        data = self._read(f"read {_place(view)}", view.nbytes, self._kernels.reader(view))
        return np.ndarray(view.shape, view.dtype, data)

    def write(self, view: Array, value: Any) -> None:
        """Where it can, a kernel does this, so that the launches around it stay queued."""
        if not view.size or (isinstance(value, Array) and _place(value) == _place(view)):
            return
        if arguments := _assignment(view, value):
            self.launch(ASSIGN, -(-view.nbytes // (4 * ASSIGN_BLOCK)), ASSIGN_BLOCK, 0, arguments)
            return
        values = np.empty(view.shape, view.dtype)
        values[...] = self.read(value) if isinstance(value, Array) else value
        if self._is_new(f"write {_place(view)} {digest_of_array(values)}".encode()):
            self._ask(action=partial(self._kernels.write, view, values))

    def set_variable(self, kernel: Kernel, name: str, value: Any) -> None:
        value = normalised(value, self._bound.inputs)
        compiled = self._awaited(self._forms.for_variable(kernel, name, value))
        variable = compiled.signature.variables[name]
        packer = self._kernels.packer.reading(lambda array: self.read(array).tobytes())
        data = packer.pack(value, variable.type, name)
        if self._is_new(f"set {name}\n{self._forms.number(kernel)} ".encode() + data):
            self._ask(action=partial(self._kernels.write_variable, compiled, variable, data))

    def get_variable(self, kernel: Kernel, name: str) -> Any:
        compiled = self._awaited(self._forms.for_variable(kernel, name, None))
        variable = compiled.signature.variables[name]
        if variable.is_constant:
            raise WorkloadError(f"{name} is __constant__, so it holds only what it was given.")
        kind, size = variable.type.kind.replace("c", "i"), variable.type.nbytes

        def copy() -> bytes:
            return self._kernels.read_variable(compiled, variable, size).tobytes()

        dtype = {"b": "?", "p": "u8"}.get(kind, f"{kind}{variable.type.part}" if kind in "iuf" else "u1")
        values = np.frombuffer(self._read(f"get {name}\n{self._forms.number(kernel)}", size, copy), dtype)
        return values[0] if len(values) == 1 else values

    def emit(self, values: tuple[Any, ...]) -> None:
        record = record_of(self._bound, values)
        if self._is_new(f"emit\n{record}".encode()):
            self._records.append(record)
        self._limit_outputs(self._count)

    def finish(self) -> None:
        if not self._bound.has_hits:
            raise WorkloadError(
                "Slicewise did not see that this step can call `finish`. Import it at the top."
            )
        if self._is_new(b"finish"):
            self._ask(action=self._finish)

    def _packed(self, how: tuple[Any, ...], args: Sequence[Any]) -> PackedLaunch:
        kernel, grid, (block, shared) = how[0], dimensions("grid", how[1]), block_and_shared(*how[2:])
        values = Values(normalised(args, self._bound.inputs), {}, {})
        compiled = self._awaited(self._forms.for_launch(kernel, grid, block, shared, values))
        signature, number = compiled.signature, self._forms.number(kernel)
        types = [one.kind for one in signature.parameters], [dtype.str for dtype, *_ in signature.arrays]
        title = f"launch {signature.name}\n{number} {grid} {block} {shared} {types}".encode()
        launch = PackedLaunch(compiled, grid, title, signature.arguments(values, self._kernels.packer))
        self._kernels.repeats.remember(how, args, values.args, launch)
        return launch

    def _print(self, text: str) -> None:
        if self._count > self._replayed:
            self._text.append(text)
        self._prints += 1
        self._limit_outputs(self._prints)

    def _limit_outputs(self, count: int) -> None:
        """They go with the next operation, so now and then there must be one."""
        if count % MOST_OUTPUTS == 0 and self._is_new(b"outputs"):
            self._ask(action=_nothing)

    # The call, and its journal.

    def _call(self, s: Any, p: Any) -> None:
        """An exception becomes an operation, since the launches before it may yet fail first."""
        running_step.set(self)
        function = self._bound.passes[self._k].function
        try:
            function(self._step, s, p, _StepOut(self))
            if self._count <= self._replayed:
                raise _Diverged("It returned before it came to where the checkpoint is.")
        except _Diverged as error:
            reason = (
                f"took another course when {function.__name__} was replayed from its checkpoint. A host step may "
                "depend only on `step`, `s` and `p`, and not on the clock, the environment, files, unseeded random "
                "numbers or variables that outlive a call. To begin the step again, add --accept-code.\n"
            ) + users_traceback(error).rpartition("\n")[0]
            action = partial(self._fail, f"{reason}\n{error}")
        except (Exception, SystemExit) as error:
            action = partial(self._fail, f"raised an exception in a host step:\n{users_traceback(error)}")
        else:
            action = None
        self._count += 1
        # Even a call that asked for nothing gives an operation, so that a job can end among many such.
        if action or self._records or self._text or self._count == 1:
            self._coroutine.give(self._operation(None, action, None))

    def _fail(self, reason: str) -> NoReturn:
        raise ItemError(max(0, self._step), reason)

    def _is_new(self, check: bytes) -> bool:
        """Counts what the function asks for. Returns whether that is still to be done. The first line names it."""
        checks, number, crc = self._journal.checks, self._count, zlib.crc32(check)
        if number >= MOST_OPERATIONS - 1:
            raise WorkloadError(
                _too_long(f"has asked for {MOST_OPERATIONS:,} launches, reads, writes and records")
            )
        if number == len(checks):
            checks.append(crc)
        elif checks[number] != crc:
            what = check.partition(b"\n")[0].decode()
            raise _Diverged(f"What it asks for there ({what}) is not what it asked for before.")
        self._count, self._prints = number + 1, 0
        if number < self._replayed and self._count % REPLAYED_AT_ONCE == 0:
            self._coroutine.give(Operation(action=_nothing))
        return number >= self._replayed

    def _read(self, check: str, size: int, copy: Callable[[], bytes]) -> bytes:
        if self._read_bytes + size > MOST_READ_BYTES:
            raise WorkloadError(_too_long("would read over 1 GiB"))
        self._read_bytes += size
        if not self._is_new(check.encode()):
            return bytes(self._journal.values[self._read_bytes - size : self._read_bytes])
        # The copy itself waits for launches that are queued whole. All else is done while those still run.
        self._ask(action=_nothing)
        try:
            data = copy()
        except Exception as error:  # The function might catch it, so the launcher raises it.
            self._coroutine.give(Operation(action=partial(_raise, error)))
            raise
        self._journal.values += data
        return data

    def _awaited(self, compiling: Future[CompiledKernel]) -> CompiledKernel:
        while not compiling.done():
            self._coroutine.give(Operation(action=partial(wait, [compiling], COMPILER_WAIT)))
        if isinstance(error := compiling.exception(), WorkloadError):
            raise error.with_traceback(None)  # The other thread's frames would hide the user's line.
        return compiling.result()

    def _origin(self) -> tuple[int, int]:
        return self._step, self._bound.place_in_step(self._k, self._count - 1)

    def _operation(self, launch: Any, action: Any, journal: StepJournal | None) -> Operation:
        records, text = self._records, "".join(self._text)
        self._records, self._text = [], []
        origin = launch.origin if launch else self._origin()
        return Operation(launch, action, 0, journal, self._count - 1, origin, records, text)

    def _ask(self, launch: Any = None, action: Any = None) -> None:
        self._coroutine.give(self._operation(launch, action, self._journal))


def _nothing() -> None:
    """As an action, it comes after all earlier launches that could pause or fail."""


def _raise(error: Exception) -> NoReturn:
    raise error


def _too_long(what: str) -> str:
    return (
        f"One call of a host step {what}, and a checkpoint keeps all those. Divide its work into more steps."
    )


def _place(view: Array) -> str:
    return f"{view.name}\n{view.offset} {view.shape} {view.strides} {view.dtype.str}"


def _assignment(view: Array, value: Any) -> tuple[Any, ...] | None:
    """The arguments with which `ASSIGN` does it, unless that cannot."""
    if view.layout != "C" or view.offset % 4 or view.nbytes % 4:
        return None
    if isinstance(value, Array):
        is_alike = (value.dtype, value.shape, value.layout, value.offset % 4) == (
            view.dtype,
            view.shape,
            "C",
            0,
        )
        is_apart = value.name != view.name or abs(value.offset - view.offset) >= view.nbytes
        return (view, value, 0, view.nbytes // 4) if is_alike and is_apart else None
    if not np.isscalar(value) or view.dtype.names or 8 % view.dtype.itemsize:
        return None
    pattern = np.empty(8 // view.dtype.itemsize, view.dtype)
    pattern[:] = value
    return view, None, int(pattern.view(np.uint64)[0]), view.nbytes // 4


class _StepOut:
    def __init__(self, step: HostStep) -> None:
        self._emit, self._finish = step.emit, step.finish

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"out.{name}: a host step can only `emit` and `finish`. Add to totals, and read them, in a Pass"
        )
