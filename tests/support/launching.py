"""Runs a workload on a back end in this process, with no worker and no store."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.language.totals import Extremum, empty_parts, merge_parts
from slicewise.kernels.launching.backends.selection import compile_for, open_backend
from slicewise.kernels.launching.collector import BUFFER_BYTES
from slicewise.kernels.loading.finding import Location, load
from slicewise.storage.arrays.pending_records import in_order


@dataclass
class Computed:
    done: range
    parts: dict
    totals: dict
    records: dict
    launches: list

    def bits(self):
        return self.done, self.parts, {name: column.tobytes() for name, column in self.records.items()}


class Compiled:
    def __init__(self, sweep, device, inputs=None, buffer_bytes=BUFFER_BYTES, **params):
        sweep = load(Location.of(sweep)) if isinstance(sweep, str) else sweep
        self.bound = bind(sweep, params, inputs or {})
        self.backend = open_backend(device, compile_for(device, self.bound), self.bound.inputs)
        self.launcher = self.backend.compiled.launcher(
            self.backend, lambda: self.bound, buffer_bytes=buffer_bytes
        )

    def run(self, work=None, budget=0.02, cuts=()):
        """Compute `work` in one slice, or in slices that end at `cuts`."""
        bound = self.bound
        work = range(bound.items.count) if work is None else work
        parts, blocks, launches, cursor = empty_parts(bound.totals), [], [], work.start
        for stop in [*sorted(cuts), work.stop]:
            for batch in self.launcher.run(range(cursor, stop), budget, lambda: False, range(1), 1):
                assert batch.done.start == cursor
                parts, cursor = merge_parts(bound.totals, parts, batch.totals), batch.done.stop
                blocks += batch.records
                launches += batch.launches
        records = {
            name: np.concatenate([np.empty(0, dtype), *(block[name] for block in blocks)])
            for name, dtype in bound.columns.items()
        }
        totals = {name: self._value(bound.totals[name], part) for name, part in parts.items()}
        return Computed(range(work.start, cursor), parts, totals, records, launches)

    def _value(self, total, part):
        if isinstance(total, Extremum):
            return (total._value(part), self.bound.items[-part[1]]) if part else None
        return total._value(part)


def compute(sweep, device, inputs=None, **params):
    return Compiled(sweep, device, inputs, **params).run()


class Stepping(Compiled):
    """Chains or a simulation, with all lanes on the device at once."""

    def run(self, budget=0.02, cuts=(), pause=False):
        """From the start, in slices that end at `cuts`, and with `pause` wherever else they can."""
        bound, memory = self.bound, self.backend.memory
        memory.clear()
        parts, batches, step = empty_parts(bound.totals), [], 0
        for stop in [*sorted(cuts), bound.length]:
            while step < stop:
                for batch in self.launcher.run(
                    range(step, stop), budget, lambda: pause, range(bound.lanes), 1
                ):
                    assert batch.done.start == step
                    parts, step = merge_parts(bound.totals, parts, batch.totals), batch.done.stop
                    batches.append(batch)
        records = in_order([block for batch in batches for block in batch.records])
        records = records or dict.fromkeys(bound.columns, np.empty(0))
        totals = {name: self._value(bound.totals[name], part) for name, part in parts.items()}
        launches = [launch for batch in batches for launch in batch.launches]
        found = Computed(
            range(step), parts, totals, {name: records[name] for name in bound.columns}, launches
        )
        found.frames = [frame for batch in batches for frame in batch.frames]
        found.state = {}
        for name, variable in bound.state.items():
            lanes = (bound.lanes,) if bound.shape.stored_as == "chains" else ()
            found.state[name] = np.empty((*lanes, *variable.shape), variable.dtype)
            memory.read(bound.offsets()[0][name], found.state[name].reshape(-1).view(np.uint8))
        return found


def rows_of(records):
    return list(zip(*(column.tolist() for column in records.values()), strict=True))
