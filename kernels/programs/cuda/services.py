"""The parts that serve one program, put together."""

from collections.abc import Callable, Sequence
from typing import Any

from ...errors import Note, ResultError
from ...launching.backends.machine import ProgramMachine
from ..process import Process
from .checkpoint import Arrays, MemoryCopy
from .copies import Copier
from .launches import DeviceLaunches
from .memory import ProgramMemory
from .modules import ProgramModules
from .state import CallFailed, CudaStatus, ProgramState
from .streams import StreamOrder
from .variables import ModuleVariables

FormatCalls = Callable[[Sequence[Any]], bytes]
MOST_TEXT, _PER_REPLY = 2**28, 4000
STDOUT, STDERR = 1, 2
MAJOR, MINOR = 75, 76
# A kernel cannot reach the program's pageable or registered memory, whatever the card can do.
_WITHHELD = {88, 91, 100}
# They say nothing of how a card computes: its watchdog, mode, ECC, place on the bus, board and driver model.
_INCIDENTAL = {17, 20, 32, 33, 34, 35, 50, 84, 85}
_PTX_VERSION = 5


class KernelText:
    """Calls of printf, kept as they are until a synchronisation, so that no pause changes their order."""

    def __init__(self, state: ProgramState, format_calls: FormatCalls) -> None:
        self._state, self._format_calls, self._size = state, format_calls, 0
        self.blocks: list[Arrays] = []

    def add(self, blocks: Sequence[Arrays]) -> None:
        self.blocks += blocks
        self._size += sum(array.nbytes for block in blocks for array in block.values())
        if self._size > MOST_TEXT:
            raise ResultError(
                f"The program's kernels have printed over {MOST_TEXT >> 20} MiB since it last waited for them. "
                "Print less, or call cudaDeviceSynchronize more often."
            )

    def flush(self) -> None:
        if self.blocks:
            self.say(STDOUT, self._format_calls(self.blocks))
            self.blocks, self._size = [], 0

    def say(self, stream: int, text: bytes) -> None:
        self._state.text += ((stream, text[at : at + _PER_REPLY]) for at in range(0, len(text), _PER_REPLY))


class DeviceFacts:
    """What the program reads of its devices. It may have built on that, so a later device must agree."""

    def __init__(self, state: ProgramState, machines: Sequence[ProgramMachine]) -> None:
        self._read, self._machines = state.facts, machines
        for device, (facts, machine) in enumerate(zip(state.facts, machines, strict=True)):
            for number, value in facts.items():
                if number not in _INCIDENTAL and (now := machine.attribute(number)) != value:
                    raise ResultError(
                        f"The program has read that attribute {number} of device {device} is {value}, and on this "
                        f"{machine.identity()[0]} it is {now}. Resume it on the kind of GPU that it began on."
                    )

    def attribute(self, number: int, device: int) -> int:
        if number in _WITHHELD:
            return 0
        if number not in self._read[device]:
            if (value := self._machines[device].attribute(number)) is None:
                raise CallFailed(CudaStatus.INVALID_VALUE)
            self._read[device][number] = value
        return self._read[device][number]

    def architecture(self, device: int) -> int:
        return 10 * self.attribute(MAJOR, device) + self.attribute(MINOR, device)


class NativeKernels:
    """The kernels as they were built. Programs size their grids by these, but none is ever launched."""

    def __init__(
        self,
        state: ProgramState,
        machines: Sequence[ProgramMachine],
        variables: ModuleVariables,
        note: Callable[[Note], None],
    ) -> None:
        self._state, self._machines, self._variables, self._note = state, machines, variables, note
        self._loaded: list[dict[int, Any]] = [{} for _ in machines]

    def attributes(self, stub: int, device: int) -> list[int]:
        settings = self._state.devices[device].settings.get(stub, {})
        return self._machines[device].kernel_attributes(*self._kernel(stub, device), settings)

    def occupancy(self, stub: int, device: int, threads: int, shared: int) -> int:
        self.attributes(stub, device)  # After a restore, this makes its settings again.
        return self._machines[device].occupancy(*self._kernel(stub, device), threads, shared)

    def forget(self, device: int) -> None:
        while self._loaded[device]:
            self._machines[device].unload(self._loaded[device].popitem()[1])

    def _kernel(self, stub: int, device: int) -> tuple[Any, str]:
        module, name, source = self._variables.kernel(stub, device)
        machine, modules, loaded = self._machines[device], self._variables.modules, self._loaded[device]

        def load() -> tuple[Any, int]:
            machine.select()
            native = machine.load(source.ptx, modules.fatbin(module))
            built_for = machine.kernel_attributes(native, name, {})[_PTX_VERSION]
            if built_for == source.contents.architecture:
                return native, built_for
            # CUB chooses its block sizes by that attribute, so it must be true of what runs.
            machine.unload(native)
            return machine.load(source.ptx), built_for

        if module not in loaded:
            loaded[module], built_for = modules.soon(("native", module, device), load, is_kept=False)
            if built_for != (ours := source.contents.architecture):
                self._note(
                    Note(
                        f"The program's machine code is from compute_{built_for}, and its PTX, which is what runs, "
                        f"from compute_{ours}. Build it with -arch=sm_{built_for} for the two to agree."
                    )
                )
        return loaded[module], name


class Services:
    def __init__(
        self,
        state: ProgramState,
        process: Process,
        machines: Sequence[ProgramMachine],
        format_calls: FormatCalls,
    ) -> None:
        self.state, self.process, self.machines = state, process, machines
        self.notes, self.copies = list[Note](), list[MemoryCopy]()
        self.facts, self.printed = DeviceFacts(state, machines), KernelText(state, format_calls)
        modules = ProgramModules(process, [self.facts.architecture(n) for n in range(len(machines))])
        self.memory = ProgramMemory(state, process, machines, self._make_room)
        self.copier = Copier(process, machines, self.memory)
        self.variables = ModuleVariables(state, modules, self.memory, self.copier)
        self.natives = NativeKernels(state, machines, self.variables, self.note)
        self.devices = [DeviceLaunches(n, one, self.variables, self.note) for n, one in enumerate(machines)]
        self.streams = StreamOrder(state, self.memory, self.copier, self.devices)

    def note(self, note: Note) -> None:
        if note.text not in self.state.notes:
            self.state.notes.add(note.text)
            self.notes.append(note)

    def _make_room(self) -> None:
        for copy in self.copies:
            copy.leave_device()
        for device in self.devices:
            device.unload()
