"""Builds the programs in cuda_programs/, and runs them under a `CudaServer` that is saved and killed at random."""

import functools
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from ptx_machines import open_interpreters
from slicewise.kernels.programs import cuda
from slicewise.kernels.programs.process import Command, Image, Process, Supervision
from slicewise.storage.text.calls import Calls
from slicewise.storage.text.formatting import formatted

needs_nvcc = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("nvcc"), reason="needs Linux and nvcc"
)
SOURCES = Path(__file__).with_name("cuda_programs")


@functools.cache
def _built():
    return tempfile.TemporaryDirectory()


@functools.cache
def executable(name, *options):
    """`name` may also be the path of a source."""
    source, built = SOURCES / f"{name}.cu", Path(tempfile.mkdtemp(dir=_built().name), Path(name).name)
    defaults = [("-arch=sm_75", ("-arch", "-gencode")), ("-cudart=shared", ("-cudart",))]
    flags = [flag for flag, given in defaults if not any(one.startswith(given) for one in options)]
    toolkit = Path(shutil.which("nvcc")).parents[1]
    folders = [toolkit / "lib", *Path("/usr/local/cuda").glob("lib*")]
    flags += [f"-Xlinker=-rpath={folder}" for folder in folders]
    subprocess.run(["nvcc", "-std=c++17", "-lineinfo", *flags, source, *options, "-o", built], check=True)
    return built


def format_calls(blocks):
    return formatted(Calls.joined([Calls.of(block) for block in blocks]).sorted())


def machines_for(device, count=1):
    if device == "cpu":
        return open_interpreters(range(count))
    from slicewise.kernels.launching.backends.cuda.program_machine import ProgramGpu

    return [ProgramGpu(device, is_first=not number) for number in range(count)]


class Served:
    """Keeps the last checkpoint as a store would, with the output that was committed with it."""

    def __init__(self, folder, device, program, *arguments, devices=1, budget=0.005, machines=None):
        self.folder, self.budget = folder, budget
        self.command = Command(program, list(map(str, arguments)), folder)
        self.machines = machines or machines_for(device, devices)
        self.commit, self.output, self.kills, self.places = None, [], 0, []

    def __enter__(self):
        self.process = Process.start(
            self.command, cuda.runtime_for(self.command.executable), Supervision(self.folder / "journal")
        )
        self.server = cuda.CudaServer(self.process, self.machines, format_calls)
        return self

    def __exit__(self, *_):
        self.kill()
        for machine in self.machines:
            machine.close()

    def text(self, stream=1):
        return b"".join(text for number, text in self.output if number == stream).decode()

    def run(self, must_end=lambda: False):
        for _ in self.server.run(self.budget, must_end):
            self.output += self.process.output()
        self.output += self.process.output()

    def run_to(self, text):
        self.run(lambda: text in self.text())

    def save(self):
        if saved := self.server.save():
            image, pieces = saved
            self.output += self.process.output()
            self.places += filter(None, [self.server.place])
            image.make_durable()
            about = json.dumps(image.about)
            self.commit = about, b"".join(image.pieces), b"".join(map(bytes, pieces)), list(self.output)

    def kill(self):
        self.server.close()
        self.process.close()

    def restore(self):
        self.kill()
        self.kills += 1
        about, host, devices, output = self.commit
        self.output = list(output)
        self.process = Process.restore(Image(json.loads(about), [host]), Supervision(self.folder / "journal"))
        pieces = (devices[at : at + 700_001] for at in range(0, len(devices), 700_001))
        self.server = cuda.CudaServer.restore(self.process, self.machines, format_calls, pieces)

    def run_with_kills(self, seed=0, most_kills=8, seconds=0.1):
        """A kill comes only once the program has moved on, since most of its time goes into compiling."""
        chance, at_last_kill = random.Random(seed), None
        while not self.process.ending:
            end = time.monotonic() + seconds * chance.random()
            self.run(lambda end=end: self.kills < most_kills and time.monotonic() > end)
            progress = self.server.launches, len(self.text()), len(self.places)
            if not self.process.ending and (not self.commit or chance.random() < 0.7):
                self.save()
            if not self.process.ending and progress != at_last_kill and chance.random() < 0.6:
                at_last_kill = progress
                self.restore()
        return self.process.ending.status, self.text()
