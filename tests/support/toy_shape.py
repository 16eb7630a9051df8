"""A whole new shape, in one file: items that one thread takes in order, from the last down to the first."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numba import types
from slicewise.kernels import Sum, add, emit
from slicewise.kernels.declaration.items import Items
from slicewise.kernels.declaration.shape import Shape
from slicewise.kernels.declaration.workload import Bound, Workload
from slicewise.kernels.errors import ItemError
from slicewise.kernels.launching.base import Launcher
from slicewise.kernels.launching.collector import Collector, timing
from slicewise.kernels.launching.ordering import in_order
from slicewise.kernels.python.compiler.primitives import clock
from slicewise.kernels.python.device.context import begin_call
from slicewise.kernels.python.device.result_buffer import RAISED, STOP
from slicewise.kernels.python.device.spec import LaunchArgs
from slicewise.kernels.python.device.user_calls import UserCalls
from slicewise.kernels.python.device.wrapper import assemble, grid_thread
from slicewise.kernels.python.interpreter.outputs import Out, plain_params

CAPACITY = 10_000


@dataclass(frozen=True, eq=False)
class Countdown(Workload):
    visit: Callable
    start: int

    def _anchor(self):
        return self.visit

    def _bind(self, p, common):
        items = Items.of(range(self.start, 0, -1))
        return Bound(
            **common, shape=CountdownShape(), functions=(self.visit,), items=items, length=self.start
        )


class CountdownShape(Shape):
    stored_as, has_independent_items, index_name, thread_work = "sweep", True, "number", "numbers"

    def build_kernel(self, target, bound):
        calls, start = UserCalls(target, bound), bound.length
        visit = calls.of(bound.functions[0], [types.int64])

        def work(launch, ctx):
            index = launch.shape_argument
            while grid_thread(launch) == 0 and index < launch.stop:
                begin_call(ctx, index, index)
                ctx.results[RAISED] |= np.uint64(visit((start - np.int64(index),), ctx, ctx, launch.inputs))
                ctx.results[STOP] = index = index + np.uint64(1)
                if ctx.results[RAISED] or clock() > launch.deadline[0]:
                    break

        return assemble(calls, work, lambda launch, ctx: None, width=1, control_words=1)

    def launcher(self, bound):
        return CountdownLauncher

    def interpret(self, bound, work, lanes, state):
        for index in work:
            out = Out(bound, f"number {bound.label(index)}")
            out._call(bound.functions[0], bound.label(index), plain_params(bound), stream=(index, 0))
            yield out._outcome


class CountdownLauncher(Launcher):
    def __init__(self, backend, source):
        super().__init__(backend, source)
        backend.reserve(CAPACITY)

    def run(self, work, budget, enough, lanes, seconds):
        collector, at = Collector(self._backend, work.start), work.start
        while at < work.stop and (at == work.start or not enough()):
            collector.enqueue(0, LaunchArgs(min(work.stop, at + CAPACITY), at, *timing(budget), CAPACITY))
            results = collector.wait(0)
            first, at = at, int(results[STOP])
            if results[RAISED]:
                raise ItemError(at - 1)
            if len(rows := collector.keep(0, results)):
                collector.records.append(in_order(rows, first, at, self._kernel.columns))
            yield collector.batch(at)

    def explain(self, index):
        return "raised an exception."


def visit(n, p, out):
    add(out.squares, n * n)
    if n % 1000 == 0:
        emit(out, n)


workload = Countdown(visit, 100_000, totals={"squares": Sum(int)}, records={"n": int})
