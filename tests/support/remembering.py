"""Compiling takes most of the tests' time, so a worker is handed the machine code of any earlier one like it."""

from campaigns import WORKLOADS
from slicewise.tasks.workers.handle import WorkerHandle

_programs = {}


class RememberingWorker(WorkerHandle):
    def __init__(self, context, device, program, is_pausing):
        bound, reference = context.plan.bound, context.plan.location.reference
        params = {name: value for name, value in bound.params.items() if name != bound.workload.extend}
        is_fixed = reference.startswith(str(WORKLOADS)) and not bound.inputs  # No test edits these files.
        self._key = (
            (reference, repr(params), device.id.startswith("GPU-"), is_pausing) if is_fixed else object()
        )
        super().__init__(context, device, program or _programs.get(self._key, b""), is_pausing)

    def ready(self):
        ready = super().ready()
        _programs[self._key] = ready.program
        return ready
