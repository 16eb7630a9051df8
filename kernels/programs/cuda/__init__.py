"""Stands in for libcudart in a user's program, and does what the program asks of its devices.

    process = Process.start(command, runtime_for(command.executable), supervision)
    server = CudaServer(process, open_machines(uuids, self_test), format_calls)
    while not process.ending:
        for _ in server.run(budget, must_end): ...
        commit(server.save())

executable/     why an executable cannot run, and how the library is built from `native/`
server.py       the loop that answers the program. `calls/` has the meaning of each call, `services.py` the parts
state.py        all that a checkpoint keeps, apart from the contents of memory. `checkpoint.py` has those
memory.py       allocations. `copies.py` moves bytes between them, and `variables.py` places a module's own
streams.py      the order of work. `launches.py` runs one device's kernels, which `instances.py` loads
modules.py      a program's PTX, made pausable. `fatbin.py` finds it

docs/internals/programs.md says how it works.
"""

from collections.abc import Sequence

from ...launching.backends.machine import ProgramMachine
from .executable.building import runtime_for
from .executable.obstacles import obstacles
from .server import CudaServer

__all__ = ["CudaServer", "obstacles", "open_machines", "runtime_for"]


def open_machines(uuids: Sequence[str], self_test: bytes) -> list[ProgramMachine]:
    """One for each device that the program is to see. A UUID may appear twice."""
    from ...launching.backends.cuda.program_machine import ProgramGpu

    machines: list[ProgramMachine] = []
    for uuid in uuids:
        machines.append(machine := ProgramGpu(uuid, is_first=not machines))
        machine.pass_self_test(self_test)
    return machines
