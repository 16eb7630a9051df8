"""The launch loop of a `SpanKernel`. Spans lie at fixed places, so nothing that a kernel gives depends on timing."""

import math
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ....cuda_kernels.compiling import CompiledKernel
from ....cuda_kernels.packing import Packer
from ....cuda_kernels.values import arrays_in
from ....errors import DeviceError, ItemError, ResultError
from ....language.totals import empty_parts, merge_parts
from ....launching.backends.base import SLOTS, Backend, Fill, QueuedKernels
from ....launching.base import Enough, Launcher, Source
from ....launching.batch import Batch
from ....launching.collector import Collector
from ....launching.pausable.loaded import LoadedKernel
from ....launching.pausable.memory import ArrayMemory
from ....launching.pausable.modules import ModuleMemory
from ....launching.pausable.pacing import Pacer
from ....launching.pausable.queue import Failed, LaunchQueue, ShortLaunch, check, report_of
from ....ptx.assembler import register_count
from .bound import BoundSpans
from .buffers import Buffers
from .outcomes import SpanOutcome, difference

MOST_TEXT_BYTES = 2**30  # Of one span, which waits in memory until the span has ended.
OVERFLOWED = "overflowed"
HALF = 100_003  # About the items in each half of the first check. A prime fills no block.


class SpanLauncher(Launcher):
    def __init__(self, backend: Backend, source: Source) -> None:
        super().__init__(backend, source)
        bound, (machine, _, _) = source(), backend.for_kernel_pass()
        assert isinstance(bound, BoundSpans)
        compiled: CompiledKernel = backend.compiled.kernels[0]
        self._bound, self._compiled, self._buffers = bound, compiled, Buffers(machine, bound)
        self._memory = ArrayMemory(
            backend, self._buffers, self._buffers.offsets, arrays_in(list(bound.kernel.values()))
        )
        self._loaded = LoadedKernel(machine, compiled.pausable, compiled.cubin)
        self._module = ModuleMemory(machine, compiled.pausable.variables, compiled.constants)
        self._queue, self._pacer = LaunchQueue(machine, bool(compiled.pausable.sites), SLOTS), Pacer()
        self._is_checked = False
        backend.reserve(0)

    def run(
        self, work: range, budget: float, enough: Enough, lanes: range, seconds: float
    ) -> Iterator[Batch]:
        bound, self._budget, self._cursor = self._bound, budget, work.start
        self._collector, self._parts = Collector(self._backend, work.start), empty_parts(bound.totals)
        try:
            if not work.start and not self._is_checked:
                yield from self._check_halves()
            while self._cursor < work.stop and (self._cursor == work.start or not enough()):
                span = range(
                    self._cursor, min(work.stop, (self._cursor // bound.granule + 1) * bound.granule)
                )
                outcome = yield from self._outcome(span)
                self._parts, self._cursor = merge_parts(bound.totals, self._parts, outcome.parts), span.stop
                records = outcome.sorted_records()
                self._collector.records += [records] if any(map(len, records.values())) else []
                self._collector.text += outcome.text
                if self._collector.is_due():
                    yield self._batch()
        except ItemError:
            if self._cursor == work.start:  # Otherwise the next job meets it first.
                raise
        self._memory.check_unchanged()
        yield self._batch()

    def explain(self, index: int) -> str:
        return "failed."

    def fill(self) -> Fill | None:
        threads, own = self._loaded.resident * math.prod(self._bound.kernel.block), super().fill()
        return own and replace(
            own,
            registers=register_count(self._compiled.cubin),
            local_bytes=0,
            occupancy=own.occupancy * threads / own.threads,
            threads=threads,
        )

    def _batch(self) -> Batch:
        parts, self._parts = self._parts, empty_parts(self._bound.totals)
        return replace(self._collector.batch(self._cursor), totals=parts)

    def _check_halves(self) -> Iterator[Batch]:
        """A grid that is rounded up, with no bound in the kernel, would visit items twice."""
        bound = self._bound
        multiples = min(bound.granule, bound.length) // bound.multiple
        half = bound.multiple * min((HALF // bound.multiple) | 1, (multiples // 2 - 1) | 1)
        while multiples > 1:
            text = yield from self._launch(range(2 * half))
            if self._buffers.count() > self._buffers.capacity:
                multiples = half // bound.multiple
                half = bound.multiple * ((multiples // 2 - 1) | 1)
                continue
            multiples, whole = 0, self._results(0, text)
            if found := difference(whole, (yield from self._in_halves(range(2 * half))), bound.totals):
                raise ResultError(
                    f"The first {2 * half:,} items give other results as one span than as two: {found}. If the kernel "
                    "is right only for whole blocks, give their size in items as `multiple`. Otherwise check how "
                    "`args` and `grid` use the span."
                )
        self._is_checked = True

    def _outcome(self, span: range) -> Generator[Batch, None, SpanOutcome]:
        text = yield from self._launch(span)
        if (count := self._buffers.count()) <= self._buffers.capacity:
            return self._results(span.start, text)
        if len(span) < 2 * self._bound.multiple:
            raise ItemError(
                span.start,
                f"begins a span of {len(span):,} with {count:,} records or more. Make their buffer larger.",
            )
        return (yield from self._in_halves(span))

    def _results(self, start: int, text: list[Any]) -> SpanOutcome:
        return SpanOutcome(
            self._buffers.parts(start - start % self._bound.granule), self._buffers.records(), text
        )

    def _in_halves(self, span: range) -> Generator[Batch, None, SpanOutcome]:
        half = len(span) // self._bound.multiple // 2 * self._bound.multiple
        first = yield from self._outcome(span[:half])
        return first.joined((yield from self._outcome(span[half:])), self._bound.totals)

    def _launch(self, span: range) -> Generator[Batch, None, list[Any]]:
        """Leaves the results in the buffers, and returns the text. It gives up once the records have overflowed."""
        items, kernel = self._bound.items.axes[0][span.start : span.stop], self._bound.kernel
        values, variables = kernel.values(items), self._compiled.signature.variables
        self._buffers.reset()
        self._module.lay_out(self._compiled.pausable.variables, [self._loaded], {}, is_same_code=True)
        for name, value in values.to_symbols.items():
            data = Packer(self._memory.address_of, self._memory.read).pack(value, variables[name].type, name)
            self._module.write(variables[name], data)
        self._loaded.resize(self._bound.grid(items))
        try:
            text = yield from self._drive(
                span, self._compiled.arguments(values, Packer(self._memory.address_of))
            )
        except DeviceError as error:
            raise DeviceError(f"{error}, in the kernel {kernel.name}", error.watchdog, error.code) from None
        for name, array in values.from_symbols.items():
            self._memory.write(array, self._module.read(variables[name], array.nbytes))
        return text

    def _drive(self, span: range, arguments: list[bytes]) -> Generator[Batch, None, list[Any]]:
        free, queued, text = deque(range(SLOTS)), deque[int](), []
        is_ended, is_begun, failure = False, False, ""
        self._queue.seek(0)
        while queued or not (is_ended or failure):
            while (
                free and not (is_ended or failure) and not (queued and self._pacer.is_quick(0, self._budget))
            ):
                queued.append(slot := free.popleft())
                launches = partial(self._enqueue, slot, arguments)
                self._backend.enqueue(slot, QueuedKernels(launches, round(1e9 * self._budget)))
            free.append(queued.popleft())
            report = report_of(results := self._backend.wait(free[-1]))
            if not report["has_run"]:
                continue
            self._collector.count_launch(results)
            text += self._text(free[-1], report, span.start)
            is_ended, seconds = bool(report["due"]), int(report["ended"] - report["began"]) / 1e9
            self._pacer.measured([0], is_ended, seconds, int(report["begun"]), was_whole=not is_begun)
            is_begun, failure = True, failure or self._failure(report, text)
            if not is_ended and self._buffers.count() > self._buffers.capacity:
                failure = failure or OVERFLOWED
            if self._collector.is_due():  # To show that it is not hung.
                yield self._batch()
        if not is_ended:
            self._loaded.restore(None)
        if failure and failure != OVERFLOWED:
            raise ItemError(
                span.start, f"begins a span that failed in the kernel {self._bound.kernel.name}: {failure}"
            )
        return text

    def _enqueue(self, slot: int, arguments: list[bytes], report: int, nanoseconds: int) -> None:
        blocks = self._pacer.blocks(0, nanoseconds / 1e9, self._loaded)
        self._queue.enqueue([ShortLaunch(self._loaded, arguments, 0, 1, blocks)], slot, report, nanoseconds)

    def _text(self, slot: int, report: Any, index: int) -> list[Any]:
        if not (calls := self._queue.calls(slot, report)):
            return []
        zeros = np.zeros(len(calls.headers), np.int8)
        arrays = calls.arrays(lambda _, site: self._loaded.pausable.sites[site], zeros)
        return [arrays | {"step": np.full(len(zeros), index), "pass": zeros}]

    def _failure(self, report: Any, text: list[Any]) -> str:
        try:
            check(report, lambda _: self._loaded)
        except Failed as failed:
            return failed.reason
        size = sum(array.nbytes for block in text for array in block.values())
        return "it prints over 1 GiB. Make `span` smaller." if size > MOST_TEXT_BYTES else ""
