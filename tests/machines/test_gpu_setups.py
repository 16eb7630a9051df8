"""Cards, drivers, libraries and desktops that the tests have none of. Only the decisions are real."""

import itertools
import threading
from dataclasses import replace
from queue import SimpleQueue
from types import SimpleNamespace

import pytest
import toy_store
from campaigns import STEADY, session
from slicewise.cli.output.devices import print_devices
from slicewise.kernels.python.compiler.cuda import libraries
from slicewise.kernels.python.compiler.cuda.libraries import WHEELS, Misfit, choose
from slicewise.storage.store import Store
from slicewise.tasks import BadInput, policy
from slicewise.tasks.devices import display, list_gpus, nvml, selection, throttle
from slicewise.tasks.devices.discovery import Device
from slicewise.tasks.devices.limits import ResourceLimits
from slicewise.tasks.errors import Cause, Fault
from slicewise.tasks.loop.device_loop import DeviceLoop
from slicewise.tasks.options import Options, Settings
from slicewise.tasks.workers import handle
from slicewise.tasks.workers.messages import Finished, Heartbeat, WorkerError

PLAIN = dict.fromkeys(WHEELS[12].values(), (12, 9))
ONLY_13 = dict.fromkeys(WHEELS[13].values(), (13, 2))
BESIDE_PYTORCH = PLAIN | {"nvidia-cuda-nvrtc": (13, 2), "nvidia-nvjitlink": (13, 5)}
GTX_1060, H100, THOR, RTX_5090 = (6, 1), (9, 0), (11, 0), (12, 0)


@pytest.mark.parametrize(
    ("card", "driver", "versions", "chosen"),
    [
        (GTX_1060, 12, PLAIN, 12),
        (GTX_1060, 13, BESIDE_PYTORCH, 12),
        (GTX_1060, 13, PLAIN | ONLY_13, 12),
        (H100, 13, BESIDE_PYTORCH, 12),
        (H100, 12, PLAIN | ONLY_13, 12),
        (H100, 13, PLAIN | ONLY_13, 13),
        (THOR, 13, PLAIN | ONLY_13, 13),
        (RTX_5090, 12, PLAIN, 12),
    ],
)
def test_the_newest_whole_set_of_libraries_that_fits_is_chosen(card, driver, versions, chosen):
    assert choose(card, driver, versions) == chosen


@pytest.mark.parametrize(
    ("card", "driver", "versions", "remedy"),
    [
        (THOR, 13, BESIDE_PYTORCH, "pip install nvidia-nvvm$"),
        (THOR, 12, PLAIN | ONLY_13, "driver 580 or later"),
        (
            GTX_1060,
            13,
            ONLY_13,
            "pip install nvidia-cuda-nvcc-cu12 nvidia-nvjitlink-cu12 nvidia-cuda-nvrtc-cu12$",
        ),
        (RTX_5090, 13, dict.fromkeys(PLAIN, (12, 6)), r"needs CUDA 12\.8.*pip install --upgrade nvidia-"),
        (
            H100,
            12,
            PLAIN | {"nvidia-nvjitlink-cu12": (12, 6)},
            r'install "nvidia-cuda-nvcc-cu12==12\.6\.\*"$',
        ),
    ],
)
def test_a_misfit_names_the_command_that_mends_it(card, driver, versions, remedy):
    with pytest.raises(Misfit, match=remedy):
        choose(card, driver, versions)


def test_a_card_that_the_libraries_cannot_serve_is_never_replaced_by_the_cpu(monkeypatch, caplog, capsys):
    old, new = (Device(f"cuda:{n}", f"GPU-{n}", "a card", 1, 1) for n in range(2))
    monkeypatch.setattr(libraries, "installed", lambda: PLAIN)
    monkeypatch.setattr(libraries, "metadata", SimpleNamespace(version=lambda name: "13.5.1"))

    def devices(found, name):
        monkeypatch.setattr(selection, "discover", lambda: found)
        return selection.for_run(Settings.of(Options(device=name)), ["cuda"], threading.Event())[0]

    alone, both = list_gpus.served([(new, THOR)], 13), list_gpus.served([(old, H100), (new, THOR)], 13)
    for found, name in ((alone, "auto"), (alone, "cuda:1"), (both, "cuda:1")):
        with pytest.raises(BadInput, match=r"cuda:1 \(a card\) cannot be used.*pip install nvidia-nvvm"):
            devices(found, name)
    assert devices(both, "auto") == [old] and "cuda:1 (a card) cannot be used" in caplog.text
    assert devices(list_gpus.served([(old, GTX_1060)], 12), "auto") == [old]
    assert 'pip install "cuda-bindings<13"' in caplog.text
    print_devices(alone, as_json=False)
    assert "pip install nvidia-nvvm" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("system", "model", "listed", "counted"),
    [
        ("win32", 0, 14, None),
        ("win32", 1, 2, 2),
        ("wsl", 0, 1, None),
        ("linux", 0, 0, None),
        ("linux", 0, 2, 2),
    ],
)
def test_nvmls_list_of_processes_is_trusted_only_where_it_is_whole_and_pure(
    monkeypatch, system, model, listed, counted
):
    answers = {
        "nvmlInit": None,
        "nvmlDeviceGetHandleByUUID": None,
        "nvmlDeviceGetCurrentDriverModel": model,  # 0 is WDDM, and 1 is TCC.
        "nvmlDeviceGetComputeRunningProcesses": [None] * listed,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(nvml.pynvml, name, lambda *arguments, answer=answer: answer)
    monkeypatch.setattr(nvml, "IS_WSL", system == "wsl")
    monkeypatch.setattr(nvml, "sys", SimpleNamespace(platform=system))
    assert nvml.Sensors("GPU-0").processes() == counted


def test_without_that_list_it_gives_way_to_a_heavy_load_and_not_to_a_desktop(monkeypatch):
    load, clock = [0.0], itertools.count()
    sensors = SimpleNamespace(processes=lambda: None, utilisation=lambda: max(load[0], ruler.share()))
    monkeypatch.setattr(throttle, "Sensors", lambda uuid: sensors)
    ruler = throttle.Throttle("GPU-0", lambda notice: None)
    ruler.limits = ResourceLimits(give_way=True)

    def share_beside(other):
        load[0], shares = other, []
        for _ in range(1000):
            ruler.read(next(clock) * throttle.READING_SECONDS)
            shares.append(ruler.share())
        return sum(shares[100:]) / 900

    assert share_beside(0.15) > 0.9 and share_beside(0.9) == 0 and share_beside(0.3) > 0.9


def test_a_lowered_budget_doubles_for_each_hour_without_a_reset(store):
    toy_store.create(store)
    head = replace(Store(store).read(), launch_limits={"a": 1e-4}, resets=(0.0, 7200.0))
    found = [policy.recovered_limits(head, hours * 3600) for hours in (0, 2.9, 3, 8, 16, 10**6)]
    assert found == [{"a": 1e-4}, {"a": 1e-4}, {"a": 2e-4}, {"a": 64e-4}, {}, {}]


@pytest.fixture
def hearing(store, monkeypatch):
    """Call it with a device and what its worker says. It gives the device's loop, and the worker's handle."""

    def connect(device, *messages):
        child = SimpleNamespace(inbox=SimpleQueue(), send=lambda message: None, close=lambda: None)
        for message in messages:
            child.inbox.put(message)
        monkeypatch.setattr(handle, "Child", lambda module: child)
        context = session(STEADY, store, {"stop": 10})._context
        context.plan.store.create(context.plan.first_head(), {})
        return DeviceLoop(context, device), handle.WorkerHandle(context, device)

    return connect


@pytest.mark.parametrize(
    ("code", "has_watchdog", "cause"),
    [(719, True, Cause.WATCHDOG), (719, False, Cause.DEVICE), (700, True, Cause.DEVICE)],
)
def test_an_unspecified_failure_counts_as_a_reset_where_there_is_a_watchdog(
    hearing, code, has_watchdog, cause
):
    _, worker = hearing(
        Device("cuda:0", "GPU-0", "", 1, 1, watchdog=has_watchdog), WorkerError("", False, code)
    )
    with pytest.raises(Fault) as raised:
        worker.ready()
    assert raised.value.cause == cause


def test_a_reset_halves_the_budget_that_had_been_regained(hearing):
    loop, _ = hearing(Device("cuda:0", "GPU-0", "", 1, 1, watchdog=True))
    three_hours_ago = loop.lease.head.created - 3 * 3600
    limits = {"GPU-0": 1e-4, "GPU-1": 2e-4}
    loop.lease.change(lambda head: replace(head, launch_limits=limits, resets=(three_hours_ago,)))
    loop.adopt_launch_limit()
    assert loop.workers.budget == 8e-4
    loop.record_fault(Fault(Cause.WATCHDOG, "reset"))
    loop.adopt_launch_limit()
    assert loop.workers.budget == 4e-4 and loop.lease.head.launch_limits["GPU-1"] == 16e-4


def test_a_display_that_starts_after_the_run_shortens_its_launches(hearing, monkeypatch, caplog):
    looks = iter([False, False, True])
    monkeypatch.setattr(display, "Sensors", lambda uuid: SimpleNamespace(has_display=lambda: next(looks)))
    monkeypatch.setattr(display, "LOOK_SECONDS", 0)
    seen = Heartbeat(has_display=display.await_display("GPU-0"))
    loop, worker = hearing(Device("cuda:0", "GPU-0", "", 1, 1), seen, Finished(0))
    assert loop.workers.budget == 0.1
    worker.ready()
    assert loop.workers.budget == 0.005 and "it draws a screen now" in caplog.text
