"""A program's memory, threads, clocks, signals and output, across saves and kills."""

import os
import signal
import struct
import subprocess
import sys
import threading
import time
from contextlib import nullcontext, suppress
from pathlib import Path

import psutil
import pytest
from slicewise.kernels.errors import ResultError, WorkloadError
from slicewise.kernels.programs.process import (
    Command,
    Ending,
    Image,
    Process,
    Supervision,
    build_runtime,
    harmless_environment,
    refused_symbols,
)
from slicewise.kernels.programs.process.saving import kernel_state, memory
from supervising import (
    Supervisor,
    as_an_ordinary_user,
    executable,
    files_in,
    needs_linux,
    run_natively,
    runtime,
    seeds,
    size_of,
)

pytestmark = needs_linux


def assert_as_native(root, seed, *command, **chances):
    (root / "native").mkdir()
    expected = run_natively(root / "native", *command)
    with Supervisor(root, *command) as run:
        assert run.run_with_kills(seed, **chances) == expected
    assert expected[0] == 0 and run.kills
    assert files_in(run.folder) == files_in(root / "native")


@pytest.mark.parametrize("seed", seeds(0, 10))
def test_an_everyday_program_ends_as_it_does_natively(tmp_path, seed):
    assert_as_native(tmp_path, seed, "everyday")


@pytest.mark.slow
@pytest.mark.main_use
def test_it_needs_no_root():
    as_an_ordinary_user(lambda root: assert_as_native(root, 5, "everyday"), "everyday")


def test_without_pagemap(tmp_path, monkeypatch):
    exists = Path.exists
    monkeypatch.setattr(Path, "exists", lambda path: path.name != "pagemap" and exists(path))
    assert_as_native(tmp_path, 1, "cases", "surroundings", saves=0.2, kills=0.2)


@pytest.mark.parametrize("case", ["signals", "pending-alarm", "main-ends-first", "surroundings"])
def test_what_linux_keeps_for_a_process_is_restored(tmp_path, case):
    (tmp_path / "native").mkdir()
    with Supervisor(tmp_path, "cases", case) as run:
        run.to_halt()
        while run.save():
            run.restore()
            run.to_halt()
        run.to_halt()
        assert run.kills and run.result() == run_natively(tmp_path / "native", "cases", case)
    assert run.result()[0] == 0 and files_in(run.folder) == files_in(tmp_path / "native")


def test_it_gets_its_arguments_folder_and_only_the_environment_that_is_given(tmp_path):
    environment = harmless_environment(
        {"OMP_NUM_THREADS": "2", "AWS_SECRET_ACCESS_KEY": "x", "PATH_TOKEN": "y"}
    )
    with Supervisor(tmp_path, "cases", "echo", "two words", "", "é", environment=environment) as run:
        assert run.to_end() == Ending(status=7)
    assert run.text().decode().splitlines() == ["two words", "", "é", "OMP_NUM_THREADS=2", str(run.folder)]


def test_it_takes_the_name_that_it_is_given_for_its_own(tmp_path):
    (source := tmp_path / "search.cu").touch()
    with Supervisor(tmp_path, "cases", "name", name=source) as run:
        run.to_end()
    assert run.text().decode() == f"{source} search.cu {source} ELF\n"


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [("variables GIVEN STEP TEPS STEPS2 STEPS", b"1\nunset\nunset\nunset\n"), ("secure-variable STEPS", b"")],
)
def test_a_withheld_variable_never_passes_for_unset(tmp_path, arguments, printed):
    variables = {"environment": {"GIVEN": "1"}, "withheld": ["OTHER", "STEPS"]}
    with Supervisor(tmp_path, "cases", *arguments.split(), **variables) as run:
        with pytest.raises(ResultError, match=r'environment=\["STEPS"\]'):
            run.to_end()
        assert run.process.output() == ([(1, printed)] if printed else [])


FIRST = {"N": "1", "LATE": "1", "NAMED": "swordfish", "UNREAD": "1", "TERM": "xterm", "OMP_NUM_THREADS": "2"}


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"N": "2"}, "N"),
        ({"N": None}, "N"),
        ({"UNSET": ""}, r"UNSET \(then unset\)"),
        ({"LATE": "2"}, "LATE"),
        ({"NAMED": "tuna"}, "NAMED"),
        ({"UNREAD": "2", "TERM": None, "OMP_NUM_THREADS": "3", "NEW": "1"}, None),
    ],
)
def test_a_variable_that_is_read_before_or_after_a_restore_must_be_the_same(tmp_path, changes, named):
    names = "N", "UNSET", "TERM", "halt", "LATE"
    with Supervisor(tmp_path, "cases", "variables", *names, environment=FIRST, heeded=["NAMED"]) as run:
        run.to_halt()
        assert "swordfish" not in str(run.save().about)
        now = {name: value for name, value in (FIRST | changes).items() if value is not None}
        run.supervision = Supervision(run.journal, environment=now)
        with pytest.raises(WorkloadError, match=f"reads {named} from") if named else nullcontext():
            run.restore()
            run.to_end()
        run.supervision = Supervision(run.journal)
        run.restore()
        run.to_end()
    assert run.text() == b"1\nunset\nxterm\n1\n"


def test_the_threads_of_openmp_count_as_read(tmp_path):
    with Supervisor(tmp_path, "cases", "library", "libgomp.so.1", environment=FIRST) as run:
        assert run.to_end() == Ending(status=0)
    run.process.inputs.check_variables(FIRST | {"N": "2"})
    with pytest.raises(WorkloadError, match="reads OMP_NUM_THREADS from"):
        run.process.inputs.check_variables(FIRST | {"OMP_NUM_THREADS": "3"})


def test_an_image_holds_no_secret_of_the_supervisors(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "swordfish")
    with Supervisor(tmp_path, "cases", "writer") as run:
        run.to_halt()
        run.save()
    assert b"swordfish" not in run.commits[0][1] and run.journal.stat().st_mode & 0o077 == 0


def test_all_clocks_go_on_from_the_checkpoint(tmp_path, monkeypatch):
    """The saved clocks are put a day ahead, so a program that reads the real ones after a restore would show it."""
    with Supervisor(tmp_path, "cases", "clocks") as run:
        run.to_halt()
        real = kernel_state._real_clocks
        with monkeypatch.context() as patch:
            patch.setattr(kernel_state, "_real_clocks", lambda one: [at + 86400 * 10**9 for at in real(one)])
            run.save()
        run.restore()
        run.to_end()
    before, after = ([*map(float, line.split())] for line in run.text().splitlines())
    days = [(late - early) // 86400 for early, late in zip(before, after, strict=True)]
    assert days == [1, 1, 1, 1, 1, 1, 0, 0, 2]  # A thread keeps its own clock, and the last is a sum of two.


def test_the_downtime_is_not_counted(tmp_path):
    with Supervisor(tmp_path, "cases", "clocks") as run:
        run.to_halt()
        run.save()
        went_down = time.monotonic()
        time.sleep(0.05)
        downtime = time.monotonic() - went_down
        run.restore()
        run.to_end()
    assert float(run.text().splitlines()[1].split()[3]) < time.monotonic() - downtime


@pytest.mark.parametrize("case", ["waits", "alarm"])
def test_a_wait_is_not_cut_short(tmp_path, case):
    with Supervisor(tmp_path, "cases", case) as run:
        assert run.run_with_kills(0, saves=0.2) == (0, b"", b"")
    assert run.kills and run.commits


@pytest.mark.parametrize("options", [[], ["interrupted by a handler"]])
def test_a_loop_that_only_reads_the_clock_is_saved_and_never_sees_it_go_back(tmp_path, options):
    with Supervisor(tmp_path, "cases", "ticking", *options) as run:
        assert run.run_with_kills(0, most_kills=20, saves=0.3, kills=0.2) == (0, b"", b"")


def test_a_long_stretch_of_host_code_is_saved(tmp_path):
    with Supervisor(tmp_path, "cases", "busy") as run:
        while psutil.Process(run.process.pid).cpu_times().user < 0.05:
            run.poll()
        run.save()
        run.restore()
        assert run.save() and not run.process.ending


class Listener(Supervisor):
    def __init__(self, root):
        super().__init__(root, "talker")
        self.recall({})

    def remembered(self):
        return dict(self.state)

    def recall(self, state):
        self.state = dict(state)

    def poll(self, timeout=0.001):
        for asker, payload in self.process.requests(timeout):
            if asker and payload:
                self.state[f"asker {asker}"] = struct.unpack("q", payload)[0]
            elif asker:
                self.state["last"] = asker
            else:
                number = self.state.get(thread := payload[0], 0)
                assert payload[1:] == bytes([number % 256]) * (65535 if number == 7 else number * 997 % 65536)
                self.state[thread] = number + 1

    def go_on(self):
        for key in [key for key in self.state if str(key).startswith("asker")]:
            self.process.answer(int(key.split()[1]), struct.pack("q", self.state.pop(key) ** 2))
        if "last" in self.state and all(self.state.get(thread) == 600 for thread in range(3)):
            self.process.answer(self.state.pop("last"), b"end\0".rjust(4096))


@pytest.mark.parametrize("seed", seeds(2, 10))
def test_requests_come_once_and_in_order_and_can_be_answered_after_a_restore(tmp_path, seed):
    with Listener(tmp_path) as run:
        assert run.run_with_kills(seed, saves=0.2, kills=0.1) == (0, b"end\n", b"")
        assert run.kills and run.process.shared.array[:24].view("i8").tolist() == [sum(range(600))] * 3


def test_memory_can_be_read_and_written_and_only_what_is_used_is_saved(tmp_path):
    with Supervisor(tmp_path, "cases", "memory", str(20 << 20)) as run:
        run.to_halt()
        full, sparse = map(int, run.text().split())
        process, shared = run.process, run.process.shared
        assert process.read(full + 5, 3) == b"\1\1\1"
        process.write(sparse + 12345678, b"\x09")
        assert process.owns(full) and not any(map(process.owns, (0, 200 << 30, shared.address, 2**64 - 1)))
        with pytest.raises(OSError, match="Bad address"):
            process.read(200 << 30, 1)
        shared.array[: 8 << 20] = 7
        shared.free(shared.address + 4096, (8 << 20) - 4096)
        assert 20 << 20 < size_of(run.save()) < 26 << 20
        run.restore()
        assert run.process.shared.array[4095:4097].tolist() == [7, 0]
        run.to_end()
    assert run.text().split()[2:] == [b"20480", b"9"]


def test_output_keeps_its_order_and_comes_exactly_once(tmp_path):
    with Supervisor(tmp_path, "cases", "chatter") as run:
        run.run_with_kills(0, saves=0.1, kills=0.05)
    assert b"".join(text for _, text in run.output).split() == [b"%d" % line for line in range(100000)]
    assert run.kills and run.text(2).split() == [b"%d" % line for line in range(0, 100000, 1000)]


def test_one_write_may_be_larger_than_the_buffer(tmp_path):
    with Supervisor(tmp_path, "cases", "flood") as run:
        run.to_end()
    assert run.result() == (0, b"x" * (5 << 20), b"")


def test_output_from_after_a_save_does_not_come_with_it(tmp_path):
    with Supervisor(tmp_path, "cases", "entropy") as run:
        run.to_halt()
        run.process.save(0)
        run.go_on()
        while not run.halted:
            run.poll()
        assert run.process.output() == [] and len(run.process.output()) == 1


@pytest.mark.parametrize(
    ("is_terminal", "expected"),
    [(True, [(1, b"1 1\n"), (2, b"error\n"), (1, b"1\n")]), (False, [(2, b"error\n"), (1, b"0 0\n0\n")])],
)
def test_it_buffers_as_the_native_run_would(tmp_path, is_terminal, expected):
    with Supervisor(tmp_path, "cases", "terminal", is_terminal=is_terminal) as run:
        run.to_halt()
        run.save()
        run.restore()
        run.to_end()
    assert run.output == expected


def test_a_crash_gives_its_signal(tmp_path):
    with Supervisor(tmp_path, "cases", "assert") as run:
        assert run.to_end() == Ending(signal=signal.SIGABRT) and b"argc == 0" in run.text(2)
        assert run.process.save(0) is None
    with Supervisor(tmp_path, "cases", "crash") as run:
        assert "Segmentation fault" in str(run.to_end())


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("system", "starts another process"),
        ("fork", "starts another process"),
        ("popen", "calls pipe"),
        ("socket", "calls socket"),
        ("flock", "calls flock"),
        ("lockf", "locks a file"),
        ("shared", "file through a shared mapping"),
        ("link", "calls link"),
        ("fifo", "opens fifo, which is a pipe"),
        ("driver", "opens the CUDA driver"),
        ("stdin", "reads stdin"),
        ("dev-stdin", "reads stdin"),
        ("unknown", "system call 163"),
    ],
)
def test_what_cannot_be_resumed_is_refused_by_name(tmp_path, case, words):
    with Supervisor(tmp_path, "cases", case) as run:
        os.mkfifo(run.folder / "fifo")
        assert words in run.to_end().refusal
    assert not (run.folder / "made").exists()


def test_symbols_show_it_before_the_start():
    names = ["fork@GLIBC_2.2.5", "MPI_Init", "printf", "execvp", "pthread_atfork", "flockfile", "_ZSt4bindv"]
    assert refused_symbols(names) == {
        "MPI_Init": "uses MPI",
        "execvp": "starts another process",
        "fork": "starts another process",
    }


def test_what_is_not_a_dynamic_executable_is_refused(tmp_path):
    (tmp_path / "script").write_text("#!/bin/sh\n" * 20)
    (tmp_path / "static").write_bytes(runtime().loader)
    for name, words in {"script": "not an executable", "static": "-static", "none": "cannot be read"}.items():
        with pytest.raises(WorkloadError, match=words):
            Process.start(
                Command(tmp_path / name, [], tmp_path), runtime(), Supervision(tmp_path / "journal")
            )


def test_the_library_stands_in_for_one_with_versioned_symbols(tmp_path):
    for name, value in (("theirs", 1), ("ours", 2)):
        (tmp_path / f"{name}.c").write_text(f"int cudaValue(void) {{ return {value}; }}")
    (tmp_path / "main.c").write_text("int cudaValue(void); int main(void) { return cudaValue(); }")
    flags = ["-shared", "-fPIC", "-Wl,-soname,libcudart.so.13,--default-symver"]
    subprocess.run(["gcc", *flags, "theirs.c", "-o", "libcudart.so.13"], cwd=tmp_path, check=True)
    subprocess.run(["gcc", "main.c", "libcudart.so.13", f"-Wl,-rpath,{tmp_path}"], cwd=tmp_path, check=True)
    ours = build_runtime([tmp_path / "ours.c"], "libcudart.so.13", ["cuda*"], [])
    with Process.start(
        Command(tmp_path / "a.out", [], tmp_path), ours, Supervision(tmp_path / "journal")
    ) as process:
        while not process.ending:
            process.requests(1)
        assert (process.ending, process.output()) == (Ending(status=2), [])


def test_a_trial_touches_no_file_and_finds_a_damaged_image(tmp_path):
    with Supervisor(tmp_path, "cases", "writer") as run:
        run.to_halt()
        run.go_on()
        image = run.save()
        run.to_halt()
        before = files_in(tmp_path)
        Process.try_restore(image)
        assert files_in(tmp_path) == before
        with pytest.raises(EOFError):
            Process.try_restore(Image(image.about, list(image.pieces)[:-2]))


def test_a_trial_finds_that_a_stack_was_dropped(tmp_path, monkeypatch):
    spans = memory._spans_in_use
    monkeypatch.setattr(
        memory, "_spans_in_use", lambda *them: spans(*them) if them[1].size < 64 << 20 else []
    )
    with Supervisor(tmp_path, "cases", "writer") as run:
        run.to_halt()
        with pytest.raises(RuntimeError, match="cannot be restored"):
            Process.try_restore(run.save())


def test_another_processor_is_refused(tmp_path):
    with Supervisor(tmp_path, "cases", "writer") as run:
        run.to_halt()
        image = run.save()
    image.about["processor"].append("avx1024")
    with pytest.raises(WorkloadError, match=r"another processor.* avx1024"):
        Process.restore(image, Supervision(run.journal))


def test_it_outlives_the_thread_that_started_it(tmp_path):
    run = Supervisor(tmp_path, "cases", "writer")
    starter = threading.Thread(target=run.__enter__)
    starter.start()
    starter.join()
    with run.process:
        assert run.to_end() == Ending(status=0)


def test_it_gets_no_ctrl_c_and_dies_with_its_supervisor(tmp_path):
    script = (
        "import sys; from slicewise.kernels.programs.process import *\n"
        "command, runtime = Command(sys.argv[1], ['busy'], '.'), build_runtime(exported=['sw_*'])\n"
        "process = Process.start(command, runtime, Supervision('journal'))\n"
        "print(process.pid, flush=True); input()"
    )
    command = [sys.executable, "-c", script, executable("cases")]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as supervisor:
        program = psutil.Process(int(supervisor.stdout.readline()))
        assert os.getsid(program.pid) == program.pid
        supervisor.kill()
    with suppress(psutil.NoSuchProcess):
        while program.status() != psutil.STATUS_ZOMBIE:  # The test's timeout ends this if it lives on.
            time.sleep(0.01)
