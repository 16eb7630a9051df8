"""Runs a kernel as it is, and again in as many short launches as can be, in the interpreter or on a GPU."""

import math
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from ptx_interpreter import Interpreter
from slicewise.kernels.launching.pausable.driver import Driver
from slicewise.kernels.launching.pausable.loaded import Launch, LoadedKernel, TextRoom
from slicewise.kernels.launching.pausable.pacing import Portion, box_of
from slicewise.kernels.ptx.addresses import ADDRESSES
from slicewise.kernels.ptx.lowering.steps import Resources
from slicewise.kernels.ptx.parser import parse
from slicewise.kernels.ptx.printer import to_text
from slicewise.kernels.ptx.rewriter.rewrite import make_pausable
from slicewise.kernels.ptx.rewriter.runtime import CONTROL
from slicewise.kernels.ptx.rounding.fusion import pin_roundings
from slicewise.kernels.ptx.toolchain import compile_to_ptx

KERNELS = Path(__file__).parents[1] / "workloads" / "pausable.cu"
STATE, VARIABLES = ADDRESSES.state, ADDRESSES.variables
OUT_BYTES = 2**22
SMALL_HEAP = Resources(heap=2**14)


def gpu_machine(device):
    from slicewise.kernels.launching.backends.cuda import driver
    from slicewise.kernels.launching.backends.cuda.machine import GpuMachine

    (uuid,) = (name for name, handle in driver.devices().items() if int(handle) == int(device))
    machine = GpuMachine(uuid, ADDRESSES)
    machine.synchronise = lambda: driver.call(driver.api.cuCtxSynchronize)
    return machine


def launch_together(module, kernel, grid, block, shared, arguments):
    """A cooperative launch."""
    from slicewise.kernels.launching.backends.cuda.driver import api, call

    values = [np.frombuffer(one, np.uint8) for one in arguments]
    pointers = np.array([one.ctypes.data for one in values], np.uint64)
    call(
        api.cuLaunchCooperativeKernel, module.function(kernel), *grid, *block, shared, 0, pointers.ctypes.data
    )


@cache
def shipped_ptx(architecture, *options):
    return compile_to_ptx(KERNELS.read_text(), KERNELS.name, architecture, options)


@dataclass
class ScriptedPacer:
    """It takes each portion to be the last, so that only one is queued at a time."""

    blocks: int
    direct: object

    def portions(self, launches, first, budget):
        launch = next(launches)
        if first is None or not self.direct():
            return [Portion([launch], self.blocks)]
        blocks = (
            launch.blocks
            if not first and self.direct()
            else math.prod(box_of(launch.grid, first, self.blocks)[1])
        )
        return [Portion([launch], blocks, first)]

    def measured(self, *arguments, **options):
        pass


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
    first: str = ""  # A kernel that the native run launches before it.
    resources: Resources = SMALL_HEAP

    @property
    def arguments(self):
        return np.uint64(STATE).tobytes(), np.int32(self.n).tobytes()

    @contextmanager
    def machine(self, **options):
        with closing(Interpreter(**options) if self.gpu is None else gpu_machine(self.gpu)) as machine:
            machine.map(STATE, OUT_BYTES)
            yield machine

    def launched(self, ptx, cubin=b""):
        """Without machine code the driver assembles it, as a whole program."""
        with self.machine(resident=math.prod(self.grid) if "%envreg" in ptx else 2) as machine:
            module = machine.load(ptx, cubin or ptx.encode() + b"\0")
            for name in filter(None, (self.first, self.name)):
                launch = launch_together if self.gpu is not None and "%envreg" in ptx else machine.launch
                launch(module, name, self.grid, self.block, self.shared, self.arguments)
            machine.synchronise()
            return machine.read(STATE, OUT_BYTES).view(np.uint64)

    def native(self, cubin=b""):
        """The interpreter fuses nothing by itself, so it is told what the assembler would."""
        if self.gpu is not None:
            return self.launched(self.ptx, cubin)
        module = parse(self.ptx)
        module.functions = {
            n: one for n, one in module.functions.items() if n in (self.first, self.name) or not one.is_kernel
        }
        pin_roundings(module, self.architecture)
        return self.launched(to_text(module))

    def rewritten(self, spacing, is_fitted=False):
        return make_pausable(
            parse(self.ptx),
            self.name,
            architecture=self.architecture,
            grid=self.grid,
            block=self.block,
            variables_at=VARIABLES,
            dynamic_shared=self.shared,
            spacing=spacing,
            resources=self.resources,
            samples=[self.arguments] if is_fitted else (),
        )

    def paused(
        self,
        pausable,
        budget=0.0,
        before=None,
        launches=math.inf,
        room=(64, 512),
        cubin=b"",
        variables=b"",
        direct=lambda: False,
        **options,
    ):
        """Goes on from `before`, if that is given, for at most so many launches. An earlier kernel left `variables`.

        Whenever `direct` gives True and no block is paused, the next blocks run in the direct form.
        """
        run, layout, room = before or Run(variables=variables), pausable.variables, TextRoom(*room)
        with self.machine(**options) as machine:
            kernel, driver = LoadedKernel(machine, pausable, cubin, room=room), Driver(machine, room)
            machine.map(VARIABLES, layout.size)
            for name, data in layout.initial.items():
                machine.write(VARIABLES + layout.places[name][0], data)
            if before:
                kernel.restore(before.blocks, math.prod(self.grid))
                machine.write(STATE, before.memory)
            machine.write(VARIABLES, run.variables)
            launch, last = Launch(kernel, self.grid, self.arguments), run.launches + launches
            blocks = min(launch.blocks, max(kernel.resident + 1, launch.blocks // 3))
            driver._pacer = ScriptedPacer(
                launch.blocks if pausable.syncs_grid else blocks, direct if pausable.direct else lambda: False
            )
            for _ in driver.run(launch, budget, lambda turn: run.launches >= last):
                run.launches += len(driver.take_times())
                (control,) = machine.read(kernel.address, CONTROL.itemsize).view(CONTROL)
                run.pauses += int(control["tail"] - control["head"])
            run.text += driver.take_text()
            run.is_finished = not driver.paused
            run.blocks, run.memory = kernel.paused_blocks(), machine.read(STATE, OUT_BYTES).tobytes()
            run.variables = machine.read(VARIABLES, layout.size).tobytes()
            kernel.close()
        return run


@dataclass
class Run:
    launches: int = 0
    pauses: int = 0  # Of blocks.
    is_finished: bool = False
    text: list = field(default_factory=list)
    blocks: object = None
    memory: bytes = b""
    variables: bytes = b""

    @property
    def out(self):
        return np.frombuffer(self.memory, np.uint64)
