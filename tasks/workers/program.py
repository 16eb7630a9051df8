"""What a worker does for a whole program, whose parent it is: opens its devices, and writes and reads its images."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ...kernels.errors import WorkloadError
from ...kernels.launching.backends.machine import ProgramMachine
from ...kernels.launching.backends.selection import capability_of, compile_for
from ...kernels.programs import cuda
from ...kernels.programs.process import Image, Process, Supervision
from ...kernels.shapes.program.building import command_of
from ...kernels.shapes.program.launcher import HEARTBEAT_SECONDS, ProgramLauncher, SavedProgram
from ...storage import images
from ...storage.arrays.table import Block
from ...storage.commit.midsteps import KEPT
from ...storage.store import Store
from ...storage.text.calls import Calls
from ...storage.text.formatting import formatted
from .messages import Load, Ready, Save, SaveResult, Saving, Setup


def open_devices(setup: Setup, bound: Any) -> tuple[Sequence[ProgramMachine], Ready]:
    """Raises if the program cannot run."""
    store = Store(setup.store)
    if not isinstance(store.path, Path):
        raise WorkloadError("A program's files are on this machine, so its store must be on a disk too.")
    if not (store.exists() and store.read().midsteps):  # An image needs no executable.
        bound.shape.refuse_obstacles(bound, capability_of(setup.device))
    compiled = compile_for(setup.device, bound)
    machines = cuda.open_machines([setup.device, *setup.more_devices], compiled.self_test)
    return machines, Ready(compiled.kind, True, machines[0].threads)


class Pulse:
    """Shows life from a thread of its own while it is entered, so that long work on files is not taken for a hang."""

    def __init__(self, show_life: Callable[[], object]) -> None:
        self._show_life, self._depth = show_life, 0
        threading.Thread(target=self._beat, daemon=True).start()

    def __enter__(self) -> None:
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1

    def _beat(self) -> None:
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            if self._depth:
                self._show_life()


class ProgramCheckpointer:
    def __init__(
        self, setup: Setup, bound: Any, machines: Sequence[Any], show_life: Callable[[], object]
    ) -> None:
        self._files, self._folder = Store(setup.store).files, Path(setup.store)
        self._setup, self._bound = setup, bound
        self.is_free = threading.Event()  # The last image is no longer needed.
        self.is_free.set()
        environment = None if setup.only_resumes else os.environ
        supervision = Supervision(self._folder / images.JOURNAL, self._folder, environment, Pulse(show_life))
        keep_inputs = partial(images.write_inputs, self._files)
        self.launcher = ProgramLauncher(machines, supervision, _text_of, self.is_free.wait, keep_inputs)
        self._saved: SavedProgram | None = None
        self._abouts: list[Any] = []  # Of the last few images that it has loaded or written.

    def load(self, order: Load, alive: Callable[[], object]) -> None:
        if not order.sources:
            place, capability = self._folder / images.PROGRAM, capability_of(self._setup.device)
            self.launcher.start(command_of(self._bound, capability, place, self._setup.is_terminal))
            self._abouts = []
            return
        about, streams = images.read(self._files, order.sources[0][0])
        image, devices = Image(about, streams["process"]), _showing_life(streams["devices"], alive)
        self.launcher.resume(SavedProgram(image, devices))
        self._abouts = [about]

    def copy(self) -> None:
        if self.launcher.saved:
            self._saved = self.launcher.saved
            self.is_free.clear()

    def save(self, order: Save, send: Callable[[Any], object]) -> SaveResult:
        """This runs beside the next job."""
        assert self._saved
        image, device_pieces = self._saved
        try:
            if not self._abouts:
                Process.try_restore(image)  # So that a fault of ours shows now, and not after a week.
            if len(self._abouts) == KEPT:  # Those have been committed, so the store holds no older one.
                self.launcher.forget_before(self._abouts[0])
            image.make_durable()
            streams = {"process": image.pieces, "devices": device_pieces}
            shown = {name: _showing_life(one, lambda: send(Saving())) for name, one in streams.items()}
            images.write(self._files, order.saved, image.about, shown)
        except OSError as error:
            return SaveResult(error=error)  # The image stays, for the next try.
        self._abouts, self._saved = [*self._abouts, image.about][-KEPT:], None
        self.is_free.set()
        return SaveResult()


def _text_of(blocks: Sequence[Block]) -> bytes:
    return formatted(Calls.joined([Calls.of(block) for block in blocks]).sorted()) if blocks else b""


def _showing_life(pieces: Iterable[bytes], alive: Callable[[], object]) -> Iterator[bytes]:
    for piece in pieces:
        alive()
        yield piece
