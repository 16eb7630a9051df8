"""The kernels that one device has loaded. A kernel has an instance for each kind of launch: its block, and so on."""

import struct
from collections.abc import Callable, Set
from contextlib import suppress
from dataclasses import dataclass

from ...errors import Note, NoteKind, ResultError, WorkloadError
from ...launching.backends.machine import ProgramMachine, Rectangle
from ...launching.pausable.loaded import LoadedKernel
from ...launching.pausable.saved import SavedThreads
from ...ptx.rewriter.rewrite import Pausable
from .modules import KernelFacts, readable
from .state import Allocation, NotYet
from .variables import ModuleVariables

# Of a device's memory, for loaded kernels to pause in. Past it, the least recently used are unloaded.
SLOT_SHARE = 1 / 8
MOST_LOADED = 1024
# All that a rewritten kernel depends on: its stub, block and shared memory; whether it is flat, sparse, cooperative.
KIND = struct.Struct("<Q4I2HI")


@dataclass
class KernelInstance:
    kernel: LoadedKernel
    facts: KernelFacts
    module: int
    places: dict[str, tuple[int, int]]
    variables: Allocation | None
    # Both read the arguments of a request: all as bytes, and those that it follows as addresses.
    arguments: struct.Struct
    pointers: struct.Struct
    writes_seen: int = -1  # Of `variables`, when it was last given its constants.


class KernelInstances:
    """`loaded` has them by kind, with the least recently used first. The caller keeps any that it takes out."""

    def __init__(
        self, device: int, machine: ProgramMachine, variables: ModuleVariables, note: Callable[[Note], None]
    ) -> None:
        self._device, self._machine, self._variables, self._note = device, machine, variables, note
        self._room = SLOT_SHARE * machine.memory()[1]
        self.loaded: dict[bytes, KernelInstance] = {}

    def load(self, kind: bytes, saved: SavedThreads | None = None) -> KernelInstance:
        """Raises `NotYet` while it is being rewritten."""
        module, name, source = self._variables.kernel(KIND.unpack(kind)[0], self._device)
        variables, label = self._variables.place(module, self._device), readable(name)
        pausable, cubin = (saved.pausable, saved.cubin) if saved else self._rewritten(kind)
        self._make_room()
        try:
            kernel = LoadedKernel(self._machine, pausable, cubin, label)
        except WorkloadError as error:
            raise ResultError(f"The kernel {label} cannot run. {error}") from None
        for note in pausable.notes:
            if note.kind is NoteKind.DOUBT:
                self._note(note._replace(text=f"In the kernel {label}, {note.text}"))
        facts = source.contents.kernels[name]
        arguments = struct.Struct("".join(f"{size}s" for size in facts.sizes))
        ends = (0, *(at + 8 for at in facts.pointers))
        gaps = [at - end for at, end in zip(facts.pointers, ends, strict=False)]
        pointers = struct.Struct("<" + "".join(f"{gap}xQ" for gap in gaps))
        return KernelInstance(kernel, facts, module, source.contents.places, variables, arguments, pointers)

    def compile_ahead(self, kinds: Set[bytes]) -> None:
        """Most of the time goes into the assembler, which can run on several cores."""
        for kind in sorted(kinds - self.loaded.keys()):
            if self._variables.modules.has_spare_core():
                with suppress(NotYet, ResultError):
                    self._rewritten(kind)

    def has_stale_constants(self, instance: KernelInstance) -> bool:
        if not (instance.facts.constants and instance.variables):
            return False
        is_exposed = self._variables.is_exposed(instance.module, self._device)
        return is_exposed or instance.writes_seen != instance.variables.writes

    def renew_constants(self, instance: KernelInstance) -> None:
        """None of its launches may be queued."""
        assert instance.variables
        for name in instance.facts.constants:
            offset, size = instance.places[name]
            own = self._machine.constant(instance.kernel.module, name)
            self._machine.copy(Rectangle(own, instance.variables.start + offset, size))
        instance.writes_seen = instance.variables.writes

    def unload(self, instance: KernelInstance) -> None:
        self._machine.select()
        instance.kernel.close()
        self._machine.unload(instance.kernel.module)

    def _rewritten(self, kind: bytes) -> tuple[Pausable, bytes]:
        stub, x, y, z, shared, is_flat, is_sparse, is_cooperative = KIND.unpack(kind)
        module, name, source = self._variables.kernel(stub, self._device)
        variables = self._variables.place(module, self._device)
        resources = self._variables.resources(self._device, bool(is_cooperative))
        address = variables.start if variables else 0
        how = name, (x, y, z), shared, bool(is_flat), bool(is_sparse), address, resources
        subject = f"The kernel {readable(name)}"
        return self._variables.modules.soon((source, how), lambda: source.rewritten(*how), subject)

    def _make_room(self) -> None:
        size = sum(one.kernel.size for one in self.loaded.values())
        room = min(self._room, (size + self._machine.memory()[0]) / 2)
        while size > room or len(self.loaded) >= MOST_LOADED:
            oldest = self.loaded.pop(next(iter(self.loaded)))
            size -= oldest.kernel.size
            self.unload(oldest)
