"""Runs a kernel as it is, and again in as many short launches as can be, in the interpreter or on a GPU."""

import math
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from ptx_interpreter import ADDRESS, Interpreter
from slicewise.kernels.ptx.parser import parse
from slicewise.kernels.ptx.pausing.fusion import pin_roundings
from slicewise.kernels.ptx.pausing.launching import PausableLaunch, is_finished
from slicewise.kernels.ptx.pausing.rewrite import make_pausable
from slicewise.kernels.ptx.printer import to_text
from slicewise.kernels.ptx.toolchain import assemble, compile_to_ptx

KERNELS = Path(__file__).parents[1] / "workloads" / "pausable.cu"
OUT_BYTES, VARIABLES_BYTES = 2**22, 2**20
VARIABLES, LAUNCH = ADDRESS + OUT_BYTES, ADDRESS + OUT_BYTES + VARIABLES_BYTES


@cache
def shipped_ptx(architecture, *options):
    return compile_to_ptx(KERNELS.read_text(), KERNELS.name, architecture, options)


@dataclass
class Case:
    ptx: str
    name: str
    n: int
    grid: tuple = (3, 1, 1)
    block: tuple = (4, 1, 1)
    shared: int = 0
    gpu: object = None  # The driver's handle. Without one, the interpreter runs it.
    architecture: int = 75

    @property
    def arguments(self):
        return np.uint64(ADDRESS).tobytes(), np.int32(self.n).tobytes()

    @contextmanager
    def machine(self, ptx, size, **options):
        if self.gpu is None:
            (machine := Interpreter(size, **options)).load(ptx)
            yield machine
            return
        from slicewise.kernels.backends.cuda.ptx_machine import GpuMachine

        machine = GpuMachine(self.gpu, size)
        try:
            machine.load(assemble(ptx, self.architecture))
            yield machine
        finally:
            machine.close()

    def native(self):
        """The interpreter fuses nothing by itself, so it is told what the assembler would."""
        if self.gpu is None:
            module = parse(self.ptx)
            module.functions = {
                n: one for n, one in module.functions.items() if n == self.name or not one.is_kernel
            }
            pin_roundings(module, self.architecture)
        with self.machine(self.ptx if self.gpu is not None else to_text(module), OUT_BYTES) as machine:
            machine.launch(self.name, self.grid, self.block, self.shared, self.arguments)
            return np.frombuffer(machine.read(ADDRESS, OUT_BYTES), np.uint64)

    def rewritten(self, spacing):
        return make_pausable(
            self.ptx,
            self.name,
            architecture=self.architecture,
            grid=self.grid,
            block=self.block,
            variables_at=VARIABLES,
            dynamic_shared=self.shared,
            spacing=spacing,
        )

    def paused(self, pausable, budget=0.0, before=None, launches=math.inf, text_bytes=4096, **options):
        """Goes on from `before`, if that is given, for at most so many launches."""
        with self.machine(pausable.ptx, OUT_BYTES, **options) as machine:
            resident = min(
                math.prod(self.grid), machine.resident(self.name, math.prod(self.block), self.shared)
            )
        launch = PausableLaunch(pausable, LAUNCH, before.resident if before else resident, text_bytes)
        run = before or Run(resident)
        with self.machine(pausable.ptx, size := LAUNCH - ADDRESS + launch.size, **options) as machine:
            if before:
                machine.write(ADDRESS, before.memory)
            else:
                for offset, data in pausable.variables.initial.items():
                    machine.write(VARIABLES + offset, data)
                launch.start(machine)
            while launches > 0 and not run.is_finished:
                launch.enqueue(
                    machine, self.arguments, budget, max(resident + 1, math.prod(self.grid) // 3), resident
                )
                control, launches = launch.progress(machine), launches - 1
                run.calls += launch.take_text(machine, control)
                run.launches, run.pauses, run.is_finished = (
                    run.launches + 1,
                    int(control["tail"]),
                    is_finished(control),
                )
            run.memory = machine.read(ADDRESS, OUT_BYTES if run.is_finished else size)
        return run


@dataclass
class Run:
    resident: int
    launches: int = 0
    pauses: int = 0  # Of blocks.
    is_finished: bool = False
    calls: list = field(default_factory=list)
    memory: bytes = b""

    @property
    def out(self):
        return np.frombuffer(self.memory[:OUT_BYTES], np.uint64)
