"""Compiling takes most of the tests' time, so a worker is handed the machine code of any earlier one like it."""

from campaigns import WORKLOADS
from slicewise.tasks.workers.handle import Worker

_programs = {}


class RememberingWorker(Worker):
    def __init__(self, plan, device, hang_after, stop, program, manners):
        bound, reference = plan.bound, plan.location.reference
        params = {name: value for name, value in bound.params.items() if name != bound.workload.extend}
        is_fixed = reference.startswith(str(WORKLOADS)) and not bound.inputs  # No test edits these files.
        self._key = (reference, repr(params), device.id.startswith("GPU-")) if is_fixed else object()
        super().__init__(plan, device, hang_after, stop, program or _programs.get(self._key, b""), manners)

    def ready(self):
        ready = super().ready()
        _programs[self._key] = ready.program
        return ready
