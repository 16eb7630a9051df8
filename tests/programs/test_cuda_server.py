"""Real programs under the server, in the interpreter or on a GPU, with kills at random moments."""

import itertools
import random
import re
import struct
import subprocess
from types import SimpleNamespace

import pytest

pytest.importorskip("cuda.core")

from ptx_machines import open_interpreters
from serving import SOURCES, Served, executable, needs_nvcc
from slicewise.kernels.errors import DeviceError, ResultError
from slicewise.kernels.launching.backends.cuda.driver import capability, devices
from slicewise.kernels.launching.duty_cycle import DutyCycle
from slicewise.kernels.programs.cuda import copies, instances, launches, streams
from slicewise.kernels.programs.cuda.checkpoint import MemoryCopy
from slicewise.kernels.ptx.addresses import ADDRESSES
from slicewise.kernels.ptx.toolchain import curand_folder

pytestmark = [needs_nvcc, pytest.mark.slow]


@pytest.fixture(autouse=True)
def short_turns(monkeypatch):
    monkeypatch.setattr(launches, "TURN", 0.002)


def churn(x, turns):
    for _ in range(turns):
        x = (x * 1664525 + 1013904223 + (x >> 7)) % 2**32
    return x


def stepping(turns):
    cells, factors, total, lines = [1, 2, 3, 4], [3, 5], 7, []
    for number in range(6):
        own = turns if number == 2 else cells[0] % 4
        cells = [churn((cell + factors[at % 2]) % 2**32, own) for at, cell in enumerate(cells)]
        total = (total + sum(cells)) % 2**32
        lines += [f"round {number}", f"block 0 has {cells[0]}", f"block 1 has {cells[2]}"]
        cells = [cell * (factors[0] + total) % 2**32 for cell in cells]
        factors[number % 2] = cells[1] % 100
    return "\n".join([*lines, f"total {total}", ""])


def natively(folder, program, *arguments):
    ended = subprocess.run([program, *map(str, arguments)], cwd=folder, capture_output=True, text=True)
    return ended.returncode, ended.stdout


@pytest.mark.main_use
def test_a_host_loop_goes_on_within_its_kernels(device, tmp_path):
    turns, budget = (20_000, 0.002) if device == "cpu" else (2_000_000, 0.0002)
    with Served(tmp_path, device, executable("stepping"), turns, budget=budget) as served:
        while not served.places and not served.process.ending:
            served.run(lambda: True)
            served.save()
        served.restore()
        assert served.run_with_kills(most_kills=16, seconds=0.02) == (0, stepping(turns))
        assert served.server.launches == 12
        assert {place["kernel"] for place in served.places} >= {"step"}


def test_every_kind_of_memory_and_copy(device, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "MOST_AT_ONCE", 2**22)
    expected = 0, "sent\nfilled\nadded\ndone\n"
    assert device == "cpu" or natively(tmp_path, executable("memory")) == expected
    with Served(tmp_path, device, executable("memory")) as served:
        assert served.run_with_kills(most_kills=30, seconds=0) == expected
    assert (tmp_path / "managed.bin").read_bytes() == struct.pack("4i", 210, 211, 212, 213)


def test_freed_memory_is_given_back_and_is_in_no_checkpoint(tmp_path):
    with Served(tmp_path, "cpu", executable("memory")) as served:
        served.run_to("filled")
        served.save()
        assert len(served.commit[2]) < 100_000
        assert sum(map(len, served.machines[0].backed.values())) == 2**21


def test_a_copy_of_memory_is_the_same_once_it_has_left_the_device():
    (machine,), start, content = open_interpreters([0]), ADDRESSES.state, random.Random(0).randbytes(4096)
    machine.back(start, 2**21)
    machine.write(start, content)
    copy = MemoryCopy(machine, [(start, 512), (start + 1024, 3072)])
    machine.clear(start, 4096)
    for size_on_device in (3584, 0):
        assert (b"".join(copy), copy.size_on_device) == (content[:512] + content[1024:], size_on_device)
        copy.leave_device()


@pytest.mark.gpu
def test_the_real_driver_cannot_be_opened(gpu, tmp_path):
    with Served(tmp_path, gpu, executable("errors"), "driver") as served:
        served.run()
        assert "cannot be resumed" in served.process.ending.refusal


def test_a_checkpoint_within_a_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "MOST_AT_ONCE", 2**12)
    parts, copy = [], copies.Copier.copy
    monkeypatch.setattr(copies.Copier, "copy", lambda self, part: (parts.append(part), copy(self, part)))
    with Served(tmp_path, "cpu", executable("memory")) as served:
        served.run(lambda: bool(parts))
        assert 0 < len(parts) < 5 * 2**8
        served.save()
        served.restore()
        monkeypatch.undo()
        served.run()
        assert served.text() == "sent\nfilled\nadded\ndone\n"


@pytest.mark.parametrize("options", [(), ("--default-stream=per-thread",)])
def test_streams_take_turns_and_keep_their_order(device, tmp_path, options):
    program, expected = executable("streams", *options), (0, "waiting\n12345\ndone\n")
    count = 300 if device == "cpu" else 20_000
    assert device == "cpu" or natively(tmp_path, program, count) == expected
    with Served(tmp_path, device, program, count) as served:
        assert served.run_with_kills() == expected
        assert served.server.launches == count + 5


def with_brief_launches(folder, device, *arguments, budget=1):
    served = Served(folder, device, executable("waiting"), *arguments, budget=budget)
    served.machines[0].clock = itertools.count(1).__next__  # The interpreter's, by which they are then brief.
    return served


def test_each_kind_of_wait_is_for_brief_launches_too(device, tmp_path):
    with with_brief_launches(tmp_path, device) as served:
        assert served.run_with_kills(most_kills=3, seconds=0.02) == (0, "done\n")
        assert served.server.launches == 100 and (device != "cpu" or served.machines[0].awaited > 20)


def test_all_launches_keep_to_a_share(tmp_path):
    with with_brief_launches(tmp_path, "cpu") as served:
        served.machines = [DutyCycle(served.machines[0], lambda: 0.9)]
        served.save()
        served.restore()
        served.run()
        assert (served.text(), served.machines[0].awaited) == ("done\n", 0)


def test_brief_launches_that_overrun_the_budget_are_measured_again(tmp_path, monkeypatch):
    monkeypatch.setattr(launches, "time", SimpleNamespace(monotonic=itertools.count(0, 2).__next__))
    with with_brief_launches(tmp_path, "cpu") as served:
        served.run()
        assert served.text() == "done\n" and 0 < served.machines[0].awaited <= 4


def test_a_brief_launch_that_breaks_the_device_is_named(tmp_path):
    failure = pytest.raises(DeviceError, match=r"CUDA error 700.*in the kernel step")
    with with_brief_launches(tmp_path, "cpu", "wild", budget=60) as served, failure:
        served.run()
    assert served.machines[0].awaited


def test_objects_the_heap_recursion_and_cooperative_launches(device, tmp_path):
    program = executable("objects", str(SOURCES / "objects_other.cu"))
    turns, expected = 100 if device == "cpu" else 300_000, (0, "virtual\nheap\nstack\ngrid\n")
    assert device == "cpu" or natively(tmp_path, program, turns) == expected
    with Served(tmp_path, device, program, turns, budget=0.002) as served:
        assert served.run_with_kills(most_kills=12, seconds=0.02) == expected


def test_a_program_that_overflows_its_stack_is_stopped_with_the_remedy(tmp_path):
    program = executable("objects", str(SOURCES / "objects_other.cu"))
    stop = pytest.raises(ResultError, match=r"objects\.cu, line 2\d, needs more than its stack.*SetLimit")
    with Served(tmp_path, "cpu", program, 1, "with the first limit") as served, stop:
        served.run()


def test_errors_come_at_the_call_at_which_cuda_gives_them(device, tmp_path):
    expected = 0, "reset\nfailed\ncudaErrorAssert: device-side assert triggered\n"
    assert device == "cpu" or natively(tmp_path, executable("errors")) == expected
    with Served(tmp_path, device, executable("errors")) as served:
        assert served.run_with_kills(seconds=0) == expected
        where = r".*errors\.cu:11: void store\(.*\): block: \[0,0,0\], thread: \[\d+,0,0\]"
        assert re.fullmatch(where + r" Assertion `value >= 0` failed\.\n", served.text(2))


@pytest.mark.parametrize(
    ("how", "error", "message"),
    [
        ("pointer", ResultError, "store is given a pointer to the host's own memory"),
        ("registered", ResultError, "cudaHostRegister"),
        ("managed", ResultError, "cannot give it the same address"),
        ("managed", ResultError, "count_with_the_host has atomics of system scope"),
        ("wild", DeviceError, "CUDA error 700"),
    ],
)
def test_what_cannot_run_is_refused_by_name(tmp_path, how, error, message):
    with Served(tmp_path, "cpu", executable("errors"), how) as served, pytest.raises(error, match=message):
        served.machines[0].can_pin = "same address" not in message
        served.run()


def test_work_that_is_not_waited_for_does_not_hold_up_the_end(tmp_path):
    with Served(tmp_path, "cpu", executable("errors"), "unwaited") as served:
        served.run()
        assert served.process.ending.status == 0


def test_two_devices_each_have_their_own_variables(device, tmp_path):
    turns = 3000 if device == "cpu" else 50_000_000
    described = (
        "PTX interpreter 7.5, 2 multiprocessors of 1024 threads\n4294967296 65536 64 32 0\n"
        "32 4 75 49148: 3, 2 of 1024\ndescribed\n"
        if device == "cpu"
        else natively(tmp_path, executable("devices"), 1)[1].rpartition("described\n")[0] + "described\n"
    )
    with Served(tmp_path, device, executable("devices"), turns, devices=2) as served:
        assert served.run_with_kills() == (0, described + "2 devices\n")


def test_other_devices_than_those_that_it_read_are_refused(tmp_path):
    with Served(tmp_path, "cpu", executable("devices"), 3000) as served:
        served.run_to("described")
        served.save()
        for count, attributes, message in [
            (2, {}, "began with 1 devices"),
            (1, {16: 4}, "is 2, and on this"),
        ]:
            served.machines = open_interpreters(range(count), attributes=attributes)
            with pytest.raises(ResultError, match=message):
                served.restore()
        served.machines = open_interpreters(
            [0], attributes={33: 7, 126: 4}
        )  # On another bus, and one never read.
        served.restore()
        served.run()
        assert served.text().endswith("described\n1 devices\n")


def test_kernels_are_unloaded_when_their_slots_take_too_much(tmp_path, monkeypatch):
    monkeypatch.setattr(instances, "SLOT_SHARE", 0)
    with Served(tmp_path, "cpu", executable("stepping"), 1) as served:
        (machine,), loaded = served.machines, []
        served.run(lambda: loaded.append(machine.modules))
        assert served.text() == stepping(1) and max(loaded) == 2  # The native module, and one kernel.
    assert (machine.modules, machine.backed) == (0, {})


@pytest.mark.gpu
def test_thrust_cub_and_curand(gpu, tmp_path):
    program = executable(
        "libraries", "-arch=sm_{}{}".format(*capability(devices()[gpu])), "-O2", f"-I{curand_folder()}"
    )
    status, text = natively(tmp_path, program)
    assert status == 0 and text.startswith("transform\nradix sort\nmerge sort\nscan\nselect\n")
    with Served(tmp_path, gpu, program, budget=0.00001) as served:
        assert served.run_with_kills(most_kills=12) == (0, text)
