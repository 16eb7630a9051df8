"""The launch loop of a `SpanKernel`. Spans lie at fixed places, so nothing that a kernel gives depends on timing."""

import json
import math
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace

from ....cuda_kernels.bound import Values
from ....cuda_kernels.compiling import CompiledKernel
from ....cuda_kernels.packing import Packer
from ....cuda_kernels.values import arrays_in
from ....errors import ItemError
from ....language.totals import empty_parts, merge_parts
from ....launching.backends.machine import Fill, Machine
from ....launching.base import Enough, Launcher, Snapshot, Source
from ....launching.batch import BATCH_BYTES, BATCH_SECONDS, Batch
from ....launching.pausable.driver import GRACE, Driver, LaunchFailed
from ....launching.pausable.loaded import Launch, LoadedKernel
from ....launching.pausable.memory import ArrayMemory
from ....launching.pausable.modules import ModuleMemory, changes_in, stored_changes
from ....launching.pausable.saved import SavedThreads, as_array
from .bound import BoundSpans
from .buffers import Buffers
from .outcomes import SpanOutcome
from .work import SpanWork

MOST_TEXT_BYTES = 2**30  # Of one span, which waits in memory until the span has ended.


class SpanLauncher(Launcher):
    def __init__(self, machine: Machine, source: Source, kernels: dict[int, CompiledKernel]) -> None:
        bound, compiled = source(), kernels[0]
        assert isinstance(bound, BoundSpans)
        self._machine, self._bound, self._signature = machine, bound, compiled.signature
        self._driver, self._buffers = Driver(machine), Buffers(machine, bound)
        given = arrays_in(list(bound.kernel.values()))
        self._memory = ArrayMemory(machine, self._buffers.offsets, bound.inputs, given)
        self._own = LoadedKernel(machine, compiled.pausable, compiled.cubin, bound.kernel.name)
        self._module = ModuleMemory(machine, compiled.pausable.variables, compiled.constants)
        self._work: SpanWork | None = None  # The span that has begun and not ended.
        self._launch: Launch | None = None  # Likewise, the launch of its first piece.
        self._is_paused = False  # Whether the last job ended within its first span.
        self._saved: SavedThreads | None = None  # The threads, unless that was between two pieces.
        self._is_checked = False

    def run(
        self, work: range, budget: float, enough: Enough, lanes: range, seconds: float
    ) -> Iterator[Batch]:
        """A job that has ended some spans gives only those, and leaves one that it has begun to the next job."""
        began, spans, self._is_paused = time.monotonic(), 0, False
        self._begin_batch(work.start)

        def must_pause(turn: float) -> bool:
            return self.may_pause and turn >= min(GRACE, seconds) and enough()

        def has_time() -> bool:
            elapsed = time.monotonic() - began
            return not enough() and (not self.may_pause or elapsed + elapsed / spans <= seconds)

        # A span that was paused counts only once it is in a checkpoint between spans.
        most = 1 if self._work and self._work.span.start == work.start else math.inf
        try:
            while self._batch.done.stop < work.stop and (not spans or (spans < most and has_time())):
                self._take_up(self._span_at(self._batch.done.stop, work.stop))
                if not (yield from self._finish_span(budget, must_pause)):
                    break
                spans += 1
                yield from self._batch_if_due()
        except ItemError:
            self._drop_span()
            if not spans:  # Otherwise the next job meets it first.
                raise
        self._memory.check_unchanged()
        self._is_paused, paused = bool(self._work and not spans), None
        if self._work and not spans:
            self._saved = self._launch and self._driver.save(self._launch)
            blocks = math.prod(self._bound.grid(self._items(self._work.piece)))
            place = (
                self._saved.place()
                if self._saved
                else {"blocks": blocks, "finished_blocks": 0, "threads": {}}
            )
            paused = {"step": work.start, "pass_number": 0, "kernel": self._own.name, **place}
        yield replace(self._take_batch(), paused=paused)

    def snapshot(self) -> Snapshot:
        if not (self._is_paused and self._work):
            return {}
        work, work_arrays = self._work.stored()
        if not self._saved:
            return work_arrays | {"about": as_array(json.dumps({"work": work}).encode())}
        threads, arrays = self._saved.stored()
        variables, variable_arrays = stored_changes({0: self._module.changed()})
        about = json.dumps({"launch": threads, "variables": variables, "work": work}).encode()
        return arrays | variable_arrays | work_arrays | self._buffers.stored() | {"about": as_array(about)}

    def restore(self, snapshot: Snapshot) -> None:
        self._drop_span()
        if not snapshot:
            return
        about = json.loads(snapshot["about"].tobytes())
        self._work = SpanWork.of(self._bound, about["work"], snapshot)
        if "launch" not in about:
            return
        threads = SavedThreads.of(about["launch"], snapshot)
        kernel = self._driver.restore(threads, self._own)
        changed = changes_in(about["variables"], snapshot).get(0, {})
        self._module.lay_out(kernel.pausable.variables, [kernel], changed, is_same_code=True)
        self._buffers.restore(snapshot)
        self._launch = self._launch_of(kernel, self._work.piece)

    def explain(self, index: int) -> str:
        return "failed."

    def fill(self) -> Fill | None:
        threads = self._own.resident * math.prod(self._bound.kernel.block)
        return self._machine.fill_of(self._own.module, self._own.pausable.kernel, threads)

    def _span_at(self, start: int, stop: int) -> range:
        granule = self._bound.granule
        return range(start, min(stop, start - start % granule + granule))

    def _take_up(self, span: range) -> None:
        if not (self._work and self._work.span == span):
            self._drop_span()
            self._work = SpanWork.begun(self._bound, span, checks=not (span.start or self._is_checked))

    def _drop_span(self) -> None:
        self._drop_launch()
        self._work = None

    def _drop_launch(self) -> None:
        if self._launch and self._launch.kernel is not self._own:
            self._launch.kernel.close()
        elif self._own.is_paused:
            self._own.restore(None)
        self._launch = None

    def _finish_span(
        self, budget: float, must_pause: Callable[[float], bool]
    ) -> Generator[Batch, None, bool]:
        """Returns whether it has ended, and is in the batch."""
        work, buffers, began = self._work, self._buffers, time.monotonic()
        assert work
        while work.pieces:
            self._launch = self._launch or self._prepare(work.piece)
            yield from self._drive(work, self._launch, budget, must_pause)
            if not self._driver.paused:
                self._read_symbols(work.piece)  # The counter may be among them.
            if buffers.has_overflowed():
                work.divide(buffers.count())
            elif self._driver.paused:
                return False
            else:
                first_item = work.span.start - work.span.start % self._bound.granule
                work.add(SpanOutcome(buffers.parts(first_item), buffers.records(), work.text))
            self._drop_launch()
            if work.pieces and must_pause(
                time.monotonic() - began
            ):  # Each piece may be too short to pause in.
                return False
        outcome, batch = work.outcome, self._batch
        records = outcome.sorted_records()
        batch.records.extend([records] if any(map(len, records.values())) else [])
        batch.text.extend(outcome.text)
        totals = merge_parts(self._bound.totals, batch.totals, outcome.parts)
        self._batch = replace(batch, done=range(batch.done.start, work.span.stop), totals=totals)
        self._work, self._is_checked = None, self._is_checked or not work.span.start
        return True

    def _drive(
        self, work: SpanWork, launch: Launch, budget: float, must_pause: Callable[[float], bool]
    ) -> Iterator[Batch]:
        """Until the launch ends or must pause. It gives up once the records have overflowed."""

        def is_over(turn: float) -> bool:
            return must_pause(turn) or work.text_bytes > MOST_TEXT_BYTES or self._buffers.has_overflowed()

        failure = ""
        try:
            for _ in self._driver.run(launch, budget, is_over):
                work.keep_text(self._driver.take_text())
                yield from self._batch_if_due()  # To show that it is not hung.
        except LaunchFailed as failed:
            failure = failed.reason
        if work.text_bytes > MOST_TEXT_BYTES:
            failure = "it prints over 1 GiB. Make `span` smaller."
        if failure:
            raise ItemError(
                work.piece.start, f"begins a span that failed in the kernel {self._own.name}: {failure}"
            )

    def _prepare(self, piece: range) -> Launch:
        """Give the buffers and the module's variables their initial values."""
        self._buffers.reset()
        self._module.lay_out(self._own.pausable.variables, [self._own], {}, is_same_code=True)
        packer = Packer(self._memory.address_of, self._memory.read)
        for name, value in self._values(piece).to_symbols.items():
            variable = self._signature.variables[name]
            self._module.write(variable, packer.pack(value, variable.type, name))
        return self._launch_of(self._own, piece)

    def _launch_of(self, kernel: LoadedKernel, piece: range) -> Launch:
        arguments = self._signature.arguments(self._values(piece), Packer(self._memory.address_of))
        return Launch(kernel, self._bound.grid(self._items(piece)), arguments, origin=(piece.start, 0))

    def _read_symbols(self, piece: range) -> None:
        for name, array in self._values(piece).from_symbols.items():
            self._memory.write(array, self._module.read(self._signature.variables[name], array.nbytes))

    def _items(self, piece: range) -> range:
        return self._bound.items.axes[0][piece.start : piece.stop]

    def _values(self, piece: range) -> Values:
        return self._bound.kernel.values(self._items(piece))

    def _begin_batch(self, start: int) -> None:
        self._batch = Batch(range(start, start), empty_parts(self._bound.totals), [], [], None)
        self._batch_due = time.monotonic() + BATCH_SECONDS

    def _take_batch(self) -> Batch:
        batch = replace(self._batch, launches=self._driver.take_times())
        self._begin_batch(batch.done.stop)
        return batch

    def _batch_if_due(self) -> Iterator[Batch]:
        if time.monotonic() >= self._batch_due or self._batch.nbytes > BATCH_BYTES:
            yield self._take_batch()
