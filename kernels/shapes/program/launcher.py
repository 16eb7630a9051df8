"""The launch loop of a whole program. A job ends when the program does, or else wherever it is, in an image of it."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from ...errors import DeviceError, ItemError, ResultError
from ...launching.backends.machine import ProgramMachine
from ...launching.base import Enough, Launcher
from ...launching.batch import Batch
from ...programs import cuda
from ...programs.process import Command, Image, Process, Supervision

ECHO_SECONDS = 0.05  # How long its output may wait to be shown.
HEARTBEAT_SECONDS, LOCK_SECONDS = 0.2, 10
LAST_LINES, LAST_BYTES = 8, 600  # Of its output, for the message when it fails.


class SavedProgram(NamedTuple):
    image: Image  # Of its process.
    device_pieces: Iterable[Any]


class ProgramLauncher(Launcher):
    """`format_calls` turns calls of printf into text. `before_saving` waits until the last image has been written.

    `keep_inputs` is given the record of what the program has read, when it has ended.
    """

    def __init__(
        self,
        machines: Sequence[ProgramMachine],
        supervision: Supervision,
        format_calls: Callable[[Any], bytes],
        before_saving: Callable[[], object],
        keep_inputs: Callable[[dict[str, Any]], object],
    ) -> None:
        self._machines, self._supervision = machines, supervision
        self._lock = FileLock(supervision.journal / "lock")  # It is held until this process ends.
        self._format_calls, self._before_saving, self._keep_inputs = format_calls, before_saving, keep_inputs
        self._running: tuple[Process, cuda.CudaServer] | None = None
        self._last_output, self._counted = b"", 0
        self.saved: SavedProgram | None = None  # As the last job left it, unless it has ended.

    def start(self, command: Command) -> None:
        self._take_files()
        process = Process.start(command, cuda.runtime_for(command.executable), self._supervision)
        self._serve(process, lambda: cuda.CudaServer(process, self._machines, self._format_calls))

    def resume(self, saved: SavedProgram) -> None:
        self._take_files()
        process = Process.restore(saved.image, self._supervision)
        arguments = process, self._machines, self._format_calls, saved.device_pieces
        self._serve(process, lambda: cuda.CudaServer.restore(*arguments))

    def forget_before(self, about: dict[str, Any]) -> None:
        """No image older than this one will be resumed."""
        assert self._running
        self._running[0].forget_before(about)

    def run(
        self, work: range, budget: float, enough: Enough, lanes: range, seconds: float
    ) -> Iterator[Batch]:
        assert self._running
        (process, server), failure, sent = self._running, "", time.monotonic()
        self.saved = None
        try:
            for _ in server.run(budget, enough):
                if (waited := time.monotonic() - sent) < ECHO_SECONDS:
                    continue
                if (output := process.output()) or waited >= HEARTBEAT_SECONDS:
                    yield self._batch(output)
                    sent = time.monotonic()
            if self.may_pause and not process.ending:
                self._before_saving()
                saved = server.save()
                self.saved = saved and SavedProgram(*saved)
                if not saved:  # It has ended meanwhile, and its last calls are still to be served.
                    yield from (self._batch([]) for _ in server.run(budget, lambda: False))
        except ResultError as error:
            failure = str(error)
        batch, ending = self._batch(process.output()), None if self.saved else process.ending
        if failure or (ending and ending.status != 0):
            yield batch
            raise ItemError(0, self._with_last_lines(failure or str(ending)))
        if ending:
            process.make_durable()
            self._keep_inputs(process.inputs.save())
            yield replace(batch, done=range(1))
        else:
            place = server.place or {"kernel": "", "blocks": 0, "finished_blocks": 0, "threads": {}}
            yield replace(batch, paused={"step": server.launches, "pass_number": 0, **place})

    def explain(self, index: int) -> str:
        return "The program failed."

    def _serve(self, process: Process, make_server: Callable[[], cuda.CudaServer]) -> None:
        try:
            server = make_server()
        except BaseException:
            process.close()
            raise
        self._running, self._counted, self._last_output = (process, server), server.launches, b""

    def _take_files(self) -> None:
        """No other copy of the program may be writing them: neither ours, nor that of a run which lost its claim."""
        if self._running:
            process, server = self._running
            self._running = None
            server.close()
            process.close()
        self._supervision.journal.mkdir(0o700, parents=True, exist_ok=True)
        try:
            self._lock.acquire(LOCK_SECONDS)
        except Timeout:
            raise DeviceError("another process is still running this program") from None

    def _batch(self, output: list[tuple[int, bytes]]) -> Batch:
        assert self._running
        server = self._running[1]
        launches, self._counted = server.launches - self._counted, server.launches
        for _, text in output:
            self._last_output = (self._last_output + text[-LAST_BYTES:])[-LAST_BYTES:]
        notes = tuple(server.take_notes())
        return Batch(range(0), {}, [], server.take_times(), None, output=output, notes=notes, work=launches)

    def _with_last_lines(self, reason: str) -> str:
        lines = self._last_output.decode(errors="backslashreplace").splitlines()[-LAST_LINES:]
        return (
            "\n".join([f"{reason} Its last lines:", *(f"    {line}" for line in lines)]) if lines else reason
        )
