"""A running program, as its supervisor sees it."""

import os
import signal
import struct
from collections.abc import Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from ...errors import WorkloadError
from .building import Runtime
from .channel import Channel, ProgramOutput, Request, SharedRegion
from .command import Command
from .files.journal import Journal
from .inputs import ProgramInputs
from .loader import Loader, wait_while
from .native import layout
from .saving import descriptors, kernel_state, memory, threads
from .saving.first_image import first_image
from .saving.image import PRIVATE, SHARED, Image, ImageReader, ImageWriter, Json
from .system_calls import CannotResume, seccomp_filter
from .traps import Traps


@dataclass(frozen=True)
class Ending:
    """Exactly one of the fields is not None."""

    status: int | None = None
    signal: int | None = None
    refusal: str | None = None

    def __str__(self) -> str:
        if self.signal:
            return f"The program was ended by signal {self.signal} ({signal.strsignal(self.signal)})."
        return self.refusal or f"The program exited with status {self.status}."


@dataclass(frozen=True)
class Supervision:
    """What a supervisor brings to a start or a restore."""

    journal: Path  # A folder.
    store: Path | None = None  # The folder around it, in which the program may change nothing.
    # A variable that the program has read, or comes to read, must have had this value at its start.
    environment: Mapping[str, str] | None = None
    # It is entered for work that takes as long as the program's files and memory are large.
    busy: AbstractContextManager[object] = field(default_factory=nullcontext)


class Process:
    """Use it from one thread at a time, and close it."""

    @classmethod
    def start(cls, command: Command, runtime: Runtime, supervision: Supervision) -> Self:
        """First undoes what an earlier start did to files. That is refused once `forget_before` has been called."""
        image, inputs = first_image(command, runtime), ProgramInputs()
        journal = Journal(supervision.journal, supervision.store)
        for name in command.heeded:
            inputs.note_variable(name, command.environment.get(name))
        with supervision.busy:
            journal.roll_back(None, lambda _: None)
            if command.stdin and (stdin := Path(command.folder, command.stdin)).exists():
                if stdin.is_file():
                    inputs.note_file(stdin.resolve())
                elif not stdin.samefile(os.devnull):
                    raise WorkloadError(
                        f"{stdin} cannot be the program's stdin, since it is not a regular file."
                    )
            return cls(ImageReader(image), journal, inputs, supervision)

    @classmethod
    def restore(cls, image: Image, supervision: Supervision) -> Self:
        """Checks its inputs and rolls its files back. Images that were saved after this one are then of no use."""
        reader, inputs = _checked(image), ProgramInputs(image.about["inputs"])
        journal = Journal(supervision.journal, supervision.store)
        if supervision.environment is not None:
            inputs.check_variables(supervision.environment)
        with supervision.busy:
            journal.roll_back(image.about["epoch"], inputs.check_files)
            return cls(reader, journal, inputs, supervision)

    @staticmethod
    def try_restore(image: Image) -> None:
        """Makes its memory and threads in another process, which touches no file and runs none of the user's code."""
        reader = _checked(image)
        with closing(Loader(reader.loader, ["trial"])) as loader:
            mappings = [memory.MemoryMapping(*one) for one in reader.description["mappings"]]
            memory.map_again(loader, mappings, opens_files=False)
            _fill(loader, reader, mappings, {})
            try:
                threads.start_and_stop_at_once(loader)
            except ProcessLookupError as error:
                raise RuntimeError(f"The program's image cannot be restored: {error}.") from None

    def __init__(
        self, reader: ImageReader, journal: Journal, inputs: ProgramInputs, supervision: Supervision
    ) -> None:
        self._description, self._busy = reader.description, supervision.busy
        self._journal, self.inputs = journal, inputs
        self._loader = loader = Loader(reader.loader, self._description["arguments"])
        self._channel, self._output = Channel(loader), ProgramOutput(loader)
        self._traps = Traps(loader, journal, inputs, self._output, self._description, supervision.environment)
        self._doorbell, self._rings_seen = loader.control.doorbell, -1
        self._trap_turn = loader.control.trap_turn
        self._refusal: str | None = None
        self.pid, self.answer = loader.pid, self._channel.answer
        # These raise OSError for a bad address, and ProcessLookupError once the program has ended.
        self.read, self.write = loader.read, loader.write
        self.copy_out, self.copy_in = loader.copy_out, loader.copy_in
        try:
            self._load(reader)
        except BaseException:
            self.close()
            raise

    def _load(self, reader: ImageReader) -> None:
        loader, description = self._loader, reader.description
        mappings = [memory.MemoryMapping(*one) for one in description["mappings"]]
        files = [descriptors.OpenFile(*one) for one in description["files"]]
        descriptors.check_unchanged(files)
        name = os.fsencode(Path(description["arguments"][0]).name)
        kernel_state.restore_surroundings(loader, description["state"], name)
        memory.map_again(loader, mappings, opens_files=True)
        stamp = layout.STAMP_ADDRESS, layout.STAMP_ADDRESS + layout.PAGE, memory.READ | memory.WRITE
        memory.map_file(loader, memory.MemoryMapping(*stamp, str(self._journal.stamp)))
        unnamed = descriptors.open_again(loader, files, self._journal.folder)
        _fill(loader, reader, mappings, unnamed)
        descriptors.finish_unnamed(files, unnamed)
        _install_filter(loader, seccomp_filter(description["traps_stdin"], memory.find_vdso(loader)))
        threads.start(loader)
        kernel_state.restore_signals_and_clocks(loader, description["state"])
        threads.let_go(loader)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Kills the program, if it still runs."""
        self._loader.close()
        self._journal.close()
        if shared := self.__dict__.pop("shared", None):
            shared.close()

    def requests(self, timeout: float = 0) -> list[Request]:
        """Waits at most `timeout` seconds for something to happen, and may return none before that.

        The program's calls on files wait for this. If the journal's disk is full, it raises, and can be called again.
        """
        if self._doorbell.value == self._rings_seen:
            if not timeout or self._loader.status is not None:
                return []
            wait_while(self._doorbell, self._rings_seen, timeout)
        rings = self._doorbell.value
        self._serve()
        self._rings_seen = rings
        return self._channel.receive()

    def _serve(self) -> None:
        try:
            if self._loader.status is None and self._trap_turn.value == layout.ASKED:
                with self._busy:
                    self._traps.serve()
        except CannotResume as refusal:
            self._refuse(refusal)
        except OSError:
            if not self._loader.is_dying():
                raise

    def _refuse(self, refusal: CannotResume) -> None:
        self._refusal = f"The program {refusal}. That cannot be resumed from a checkpoint, so it was stopped."
        self._loader.kill()

    @cached_property
    def shared(self) -> SharedRegion:
        """Only one open `Process` at a time can have it."""
        return SharedRegion(self._loader)

    def owns(self, address: int) -> bool:
        """Whether that is private memory of the program."""
        if address < 1 << 16 or address >> 47 or layout.SHARED_ADDRESS <= address < layout.LINKER_ADDRESS:
            return False
        return self._loader.read_some(address, bytearray(1)) == 1

    def output(self) -> list[tuple[int, bytes]]:
        """New text of streams 1 and 2. The first call after a save gives all from before it, and nothing later."""
        return self._output.take()

    @property
    def ending(self) -> Ending | None:
        """None until it has ended and `requests` has given all that it sent."""
        status = self._loader.status
        if status is None or not self._channel.is_empty():
            return None
        if self._refusal:
            return Ending(refusal=self._refusal)
        return Ending(status=status) if status >= 0 else Ending(signal=-status)

    def save(self, shared_in_use: int) -> Image | None:
        """None if the program has ended. Requests that were already returned are the caller's to keep.

        Only the first `shared_in_use` bytes of the shared region are looked at, since gVisor cannot find holes.
        """
        loader = self._loader
        try:
            with self._busy:
                threads.stop(loader, self._serve)
                return self._copy(shared_in_use)
        except CannotResume as refusal:
            self._refuse(refusal)
        except OSError:
            if not loader.is_dying():
                raise
        finally:
            threads.let_go(loader)
        return None

    def _copy(self, shared_in_use: int) -> Image:
        loader, writer = self._loader, ImageWriter()
        description = self._description | {
            "state": kernel_state.save_state(loader),
            "files": descriptors.save_descriptors(loader, writer),
            "mappings": memory.save_private(loader, writer),
        }
        memory.save_shared(loader, shared_in_use, writer)
        loader.call("gettid")  # Had it been killed meanwhile, /proc would have shown less than all.
        pieces = writer.finish(description, loader.code)
        epoch, make_durable = self._journal.begin_epoch()
        self._traps.close_windows()
        self._output.mark_save()
        about = {
            "version": layout.VERSION,
            "epoch": epoch,
            "processor": kernel_state.processor(),
            "inputs": self.inputs.save(),
        }
        return Image(about, pieces, make_durable)

    def make_durable(self) -> None:
        """Syncs all that the program has written, for when it has ended."""
        with self._busy:
            self._journal.make_durable()

    def forget_before(self, about: Json) -> None:
        """No image older than this one will be restored. Any thread may call it."""
        self._journal.forget_before(about["epoch"])


def _checked(image: Image) -> ImageReader:
    if image.about["version"] != layout.VERSION:
        raise WorkloadError(
            "Another version of Slicewise saved this program. Resume it with that one, or start anew."
        )
    kernel_state.check_processor(image.about["processor"])
    return ImageReader(image)


def _fill(
    loader: Loader, reader: ImageReader, mappings: list[memory.MemoryMapping], unnamed: dict[int, Path]
) -> None:
    for space, at, data in reader.contents():
        if space == PRIVATE:
            loader.write(at, data)
        elif space == SHARED:
            os.pwrite(loader.memory_file, data, at)
        elif space in unnamed:
            with unnamed[space].open("r+b") as file:
                file.seek(at)
                file.write(data)
    memory.protect(loader, mappings)


def _install_filter(loader: Loader, code: bytes) -> None:
    no_new_privileges, set_filter, for_all_threads = 38, 1, 1
    address = layout.CONTROL_ADDRESS + layout.Control.text.offset  # Nothing has been printed yet.
    loader.write(address, code)
    try:
        loader.call("prctl", no_new_privileges, 1)
        loader.call("seccomp", set_filter, for_all_threads, struct.pack("HQ", len(code) // 8, address))
    except OSError as error:
        raise WorkloadError(
            f"A whole program needs a seccomp filter, which this system refuses: {error}."
        ) from None
