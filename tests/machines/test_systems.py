"""Where operating systems and networks differ: child processes, files, sleep, proxies and late addresses."""

import errno
import os
import socket
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from types import SimpleNamespace
from urllib.request import getproxies

import httpx
import pytest
from campaigns import STEADY, run
from slicewise.flows import hosts
from slicewise.flows.service import serving
from slicewise.kernels import Sum, Sweep, WorkloadError
from slicewise.kernels.scratch import scratch_folder
from slicewise.storage.files.disk import Disk
from slicewise.tasks import BadInput
from slicewise.tasks.process import awake
from slicewise.tasks.process.child import Child

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="only Windows does this")


@pytest.fixture
def child_says(tmp_path, monkeypatch):
    def ask(expression):
        (tmp_path / "probe.py").write_text(f"import os\ndef main(link):\n    link.send({expression})\n")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        with closing(Child("probe")) as child:
            return child.inbox.get(timeout=120)

    return ask


def test_a_child_may_read_its_standard_input_while_it_listens_to_its_parent(child_says):
    assert child_says("os.read(0, 1)") == b""


@on_windows
def test_a_child_loads_scipys_openblas(child_says):
    pytest.importorskip("scipy")
    assert child_says("__import__('scipy.linalg').linalg.det([[2.0]]).item()") == 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux sizes pipes")
def test_a_child_starts_when_a_large_pipe_is_refused(child_says, monkeypatch):
    monkeypatch.setattr("fcntl.fcntl", lambda *arguments: fail(PermissionError()))
    assert child_says("1") == 1


def fail(error):
    raise error


def test_an_abandoned_folder_is_removed_and_one_in_use_is_not(tmp_path):
    program = (
        "import os, pathlib, sys; from slicewise.kernels.scratch import scratch_folder\n"
        "with scratch_folder('ours-', pathlib.Path(sys.argv[1])) as folder:\n"
        "    (folder / 'database').touch(); os._exit(0)"
    )
    (tmp_path / "ours-by-name-only").mkdir()
    with scratch_folder("ours-", tmp_path) as in_use:
        subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
        assert list(tmp_path.rglob("database"))
        with scratch_folder("ours-", tmp_path):
            assert in_use.is_dir() and not list(tmp_path.rglob("database"))
    assert [one.name for one in tmp_path.iterdir()] == ["ours-by-name-only"]


def test_a_swap_outwaits_another_programs_reader_and_repeats_only_what_failed(tmp_path):
    disk = Disk(tmp_path)
    for key in "ab":
        disk.write(key, b"old")
    seen = disk.see("ab")
    closer = threading.Timer(0.2, (tmp_path / "b").open("rb").close)
    closer.start()
    assert disk.swap(dict.fromkeys("ab", b"new"), seen)
    closer.join()
    assert [disk.read(key).content for key in "abc"] == [b"new", b"new", None]


@pytest.mark.parametrize("name", ["aux", "CON", "nul", "com1"])
def test_the_name_of_a_device_is_refused_only_on_windows(monkeypatch, name):
    def declare(platform):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", platform)
            return Sweep(
                lambda n, p, out: None, items=range(1), totals={"auxiliary": Sum(int)}, records={name: int}
            )

    assert list(declare("linux").records) == [name]
    with pytest.raises(WorkloadError, match=f"{name} becomes a folder, and Windows keeps that name"):
        declare("win32")


@pytest.mark.slow
def test_the_machine_is_kept_awake_while_there_is_work_unless_it_may_sleep(store, monkeypatch):
    story = []

    @contextmanager
    def running(on_fail):
        story.append("awake")
        yield SimpleNamespace(active=True)
        story.append("released")

    monkeypatch.setattr(awake.keep, "running", running)
    run(STEADY, store, {"stop": 10}, on=lambda checkpoint: story.append("work"))
    run(
        STEADY, store, {"stop": 20}, extend=True, allow_sleep=True, on=lambda checkpoint: story.append("more")
    )
    assert story == ["awake", "work", "released", "more"]


@pytest.mark.parametrize("variable", ["XDG_CURRENT_DESKTOP", "WSL_DISTRO_NAME", "NEITHER"])
def test_a_machine_that_may_sleep_and_cannot_be_kept_awake_says_so(monkeypatch, caplog, variable):
    """Windows and macOS can be. On Linux the tests have no desktop to ask."""
    monkeypatch.setenv(variable, "any")
    with awake.staying_awake():
        assert ("cannot be kept awake" in caplog.text) == (sys.platform == "linux" and variable != "NEITHER")


@pytest.fixture
def no_proxy_settings(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def test_other_traffic_keeps_its_proxy_even_if_that_is_the_systems(no_proxy_settings, monkeypatch):
    monkeypatch.setattr(hosts, "getproxies", lambda: {"https": "http://proxy:1", "no": "intranet"})
    hosts.bypass_proxies("127.0.0.1")
    assert getproxies() == {"https": "http://proxy:1", "no": "intranet,127.0.0.1"}


def test_without_a_proxy_the_environment_is_left_alone(no_proxy_settings, monkeypatch):
    monkeypatch.setattr(hosts, "getproxies", dict)
    before = dict(os.environ)
    hosts.bypass_proxies("127.0.0.1")
    assert os.environ == before


def test_serve_waits_for_a_server_that_is_busy_and_not_for_one_that_refuses(monkeypatch):
    statuses = iter([429, 408, 503, 401])
    request = httpx.Request("GET", "http://127.0.0.1/api")
    monkeypatch.setattr(serving, "POLL_SECONDS", 0)
    monkeypatch.setattr(serving.access, "require_password", lambda: None)
    monkeypatch.setattr(
        serving,
        "Dispatcher",
        lambda client: httpx.Response(next(statuses), request=request).raise_for_status(),
    )
    with pytest.raises(BadInput, match="401"):
        serving._await_dispatcher(None, None, threading.Event())


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (OSError(errno.EADDRNOTAVAIL, "not here"), OSError),
        (socket.gaierror(socket.EAI_AGAIN, "no name yet"), OSError),
        (OSError(errno.EADDRINUSE, "taken"), BadInput),
    ],
)
def test_an_address_that_may_yet_come_up_is_no_wrong_setting(monkeypatch, error, kind):
    monkeypatch.setattr(socket, "create_server", lambda *arguments, **options: fail(error))
    with pytest.raises(kind, match="cannot listen"):
        serving._Server(serving.Binding("127.0.0.1", 4200), "a:b")
