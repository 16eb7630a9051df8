"""Runs a sweep on a back end in this process, with no worker and no store."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels.loading import Location, load
from slicewise.kernels.native import compile_for, open_backend
from slicewise.kernels.native.gathering import BUFFER_BYTES
from slicewise.kernels.native.sweep_launches import SweepLauncher
from slicewise.kernels.workload import bind
from slicewise.kernels.totals import Extremum, empty_parts, merge_parts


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
        self.launcher = SweepLauncher(
            open_backend(device, compile_for(device, self.bound), self.bound.inputs), buffer_bytes
        )

    def run(self, work=None, budget=0.02, cuts=()):
        """Compute `work` in one slice, or in slices that end at `cuts`."""
        bound = self.bound
        work = range(bound.items.count) if work is None else work
        parts, blocks, launches, cursor = empty_parts(bound.totals), [], [], work.start
        for stop in [*sorted(cuts), work.stop]:
            for batch in self.launcher.run(range(cursor, stop), budget, lambda: False):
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
