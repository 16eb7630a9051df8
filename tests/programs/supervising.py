"""Builds the programs in host_programs/, and runs them natively or under a supervisor that kills them."""

import functools
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import pytest
from slicewise.kernels.programs.process import Command, Image, Process, Supervision, build_runtime
from slicewise.kernels.programs.process.building import NATIVE

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="whole programs need Linux")
SOURCES = Path(__file__).with_name("host_programs")
HALT, NOBODY = 100, 65534


@functools.cache
def runtime():
    return build_runtime(exported=["sw_*"])


@functools.cache
def _built():
    """A folder that `nobody` can enter."""
    folder = tempfile.TemporaryDirectory()
    Path(folder.name).chmod(0o755)
    return folder


@functools.cache
def executable(name):
    [source] = SOURCES.glob(f"{name}.c*")
    built = Path(_built().name, name)
    compiler = ["g++", "-std=c++17", "-fopenmp", "-frounding-math"] if source.suffix == ".cpp" else ["gcc"]
    subprocess.run([*compiler, f"-I{NATIVE}", source, "-o", built, "-pthread", "-ldl"], check=True)
    return built


def seeds(quick, in_all):
    return [pytest.param(seed, marks=[pytest.mark.slow] if seed >= quick else []) for seed in range(in_all)]


def files_in(folder):
    def described(path):
        if path.is_symlink():
            return path.readlink()
        return path.stat().st_mode, path.is_file() and path.read_bytes()

    return {path.relative_to(folder).as_posix(): described(path) for path in folder.rglob("*")}


def size_of(image):
    return sum(map(len, image.pieces))


def run_natively(folder, name, *arguments):
    ended = subprocess.run([executable(name), *arguments], cwd=folder, capture_output=True, env={})
    return ended.returncode, ended.stdout, ended.stderr


class Supervisor:
    """Keeps the last three images as a store would, each with the output that was committed with it."""

    def __init__(self, root, program, *arguments, store=None, **options):
        self.folder, self.journal = root / "work", root / "journal"
        self.supervision = Supervision(self.journal, store)
        self.folder.mkdir(exist_ok=True)
        self.command = Command(executable(program), arguments, self.folder, **options)
        self.commits, self.output, self.halted, self.kills = [], [], [], 0
        self.process = None

    def __enter__(self):
        self.process = Process.start(self.command, runtime(), self.supervision)
        return self

    def __exit__(self, *_):
        self.process.close()

    def text(self, stream=1):
        return b"".join(text for number, text in self.output if number == stream)

    def result(self):
        return self.process.ending.status, self.text(1), self.text(2)

    def poll(self, timeout=0.001):
        self.halted += [asker for asker, _ in self.process.requests(timeout)]

    def go_on(self):
        while self.halted:
            self.process.answer(self.halted.pop(), b"")

    def to_halt(self):
        self.go_on()
        while not self.halted and not self.process.ending:
            self.poll(1)
        self.output += self.process.output()

    def to_end(self):
        while not self.process.ending:
            self.to_halt()
        return self.process.ending

    def remembered(self):
        return list(self.halted)

    def recall(self, halted):
        self.halted = list(halted)

    def save(self):
        if image := self.process.save(shared_in_use=16 << 20):
            self.output += self.process.output()
            image.make_durable()
            stream = b"".join(image.pieces)
            self.commits.append((json.dumps(image.about), stream, list(self.output), self.remembered()))
            if len(self.commits) > 3:
                del self.commits[0]
                self.process.forget_before(json.loads(self.commits[0][0]))
        return image

    def image(self):
        about, stream, *_ = self.commits[-1]
        return Image(json.loads(about), (stream[at : at + 70001] for at in range(0, len(stream), 70001)))

    def restore(self, back=0):
        self.process.close()
        self.kills += 1
        del self.commits[max(len(self.commits) - back, 1) :]
        if self.commits:
            self.process = Process.restore(self.image(), self.supervision)
            self.output = list(self.commits[-1][2])
            self.recall(self.commits[-1][3])
        else:
            self.output = []
            self.recall({})
            self.__enter__()

    def run_with_kills(self, seed, most_kills=12, saves=0.06, kills=0.03):
        """Saves and kills at random, whatever the program is doing, and at least once while it is being linked."""
        chance = random.Random(seed)
        for turn in itertools.count():
            if self.process.ending:
                break
            self.go_on()
            self.poll()
            if chance.random() < saves or turn == 5:
                self.save()
            if (chance.random() < kills or turn == 10) and self.kills < most_kills:
                self.restore(back=chance.choice([0, 0, 0, 1, 2]))
        self.output += self.process.output()
        return self.result()


def as_an_ordinary_user(test, *programs):
    """Calls it with a new folder, as `nobody` if this is root."""
    runtime(), [*map(executable, programs)]
    with tempfile.TemporaryDirectory() as folder:
        if os.geteuid() != 0:
            return test(Path(folder))
        os.chown(folder, NOBODY, NOBODY)
        if not (child := os.fork()):
            try:
                os.setgroups([])
                os.setgid(NOBODY)
                os.setuid(NOBODY)
                test(Path(folder))
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        return None
