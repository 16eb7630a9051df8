import ctypes
import functools
import inspect
import json
import linecache
import os
import re
import sys
import tempfile
import zlib
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, settings
from slicewise.cli import main
from slicewise.kernels import cache
from slicewise.tasks import policy
from slicewise.tasks.checking import checkpoints, checks
from slicewise.tasks.devices import discovery, selection
from slicewise.tasks.loop import device_loop
from slicewise.tasks.replay.known_piece import Confirmation
from slicewise.tasks.workers import handle

os.environ["DO_NOT_TRACK"] = "1"
# A run would ask the desktop to stay awake.
for variable in ("DBUS_SESSION_BUS_ADDRESS", "XDG_CURRENT_DESKTOP", "WSL_DISTRO_NAME"):
    os.environ.pop(variable, None)
if sys.platform == "win32":
    # Wine starts its desktop for the first process that needs one. It would inherit a command's pipes, and outlive it.
    ctypes.windll.user32.GetDesktopWindow()

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@functools.cache
def first_gpu():
    try:
        from slicewise.kernels.launching.backends.cuda import driver

        return next(iter(driver.devices()), None)
    except Exception:
        return None


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_configure(config):
    """Never the user's cache. The processes of one run inherit the folder, and so compile each kernel once."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="slicewise-tests-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ[cache.FOLDER_VARIABLE] = os.environ.get("SLICEWISE_TEST_CACHE", folder.name)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        if not first_gpu():
            pytest.skip("there is no CUDA device")
    elif item.get_closest_marker("slow") and not item.config.getoption("slow"):
        pytest.skip("it is slow: add --slow")


@pytest.fixture(scope="session", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """The same test body runs on both back ends. This is the CPU's name, or a GPU's UUID."""
    return first_gpu() if request.param == "gpu" else "cpu"


@pytest.fixture
def kernel_device(device, monkeypatch):
    """The `device` option for a campaign with kernels of the user's. Without a GPU, an interpreter runs those."""
    if device != "cpu":
        return "cuda:0"
    from interpreted_backend import install

    install(monkeypatch.setattr)
    monkeypatch.setenv(
        "PYTHONPATH", str(Path(__file__).parent / "support/interpreted_gpu"), prepend=os.pathsep
    )
    return "cpu"


@pytest.fixture
def gpu():
    return first_gpu()


@pytest.fixture(autouse=True, scope="session")
def away_from_the_users_prefect(tmp_path_factory):
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))  # For locks, and notes of stalls.


@pytest.fixture(autouse=True)
def no_change_to_the_environment():
    """A command that runs in this process would otherwise silence Prefect for later tests."""
    with patch.dict(os.environ):
        yield


@pytest.fixture(autouse=True)
def a_cache_for_each_change_to_the_compiler(monkeypatch):
    """Keys cover the source of kernels/, and not what a test sets there."""
    plain = monkeypatch.setattr

    def setting(target, *rest, **options):
        owner = target if isinstance(target, str) else getattr(inspect.getmodule(target), "__name__", "")
        if owner.startswith("slicewise.kernels") and target is not cache:
            change = re.sub("0x[0-9a-fA-F]+", "", repr((owner, rest)))
            folder = Path(os.environ[cache.FOLDER_VARIABLE], f"{zlib.crc32(change.encode()):x}")
            monkeypatch.setenv(cache.FOLDER_VARIABLE, str(folder))
        plain(target, *rest, **options)

    monkeypatch.setattr = setting


@pytest.fixture(autouse=True)
def no_checks_beside_the_test(request, monkeypatch):
    """They take a process and some launches, which tests that count or sabotage those do not expect.

    And tests that share a GPU make each other's launches late.
    """
    if not request.node.get_closest_marker("checked"):
        monkeypatch.setattr(checks, "start_short_check", lambda plan: checks.Sampler())
        monkeypatch.setattr(checkpoints, "stops", lambda plan: set())
        monkeypatch.setattr(policy.LaunchWatch, "overrun", lambda self, lengths, budget: 0.0)
        monkeypatch.setattr(device_loop, "confirm", lambda workers, known, kind: Confirmation(known))


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.zarr"


@pytest.fixture
def cell(monkeypatch):
    """Runs source as IPython does: under a name that is in no file, with its lines in the cache."""

    def execute(source):
        name = f"<cell-{len(linecache.cache)}>"
        monkeypatch.setitem(
            linecache.cache, name, (len(source), None, source.splitlines(keepends=True), name)
        )
        monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
        exec(compile(source, name, "exec"), vars(main))
        return vars(main)

    return execute


@pytest.fixture
def sabotage(tmp_path, monkeypatch):
    """Call it with orders for `sabotaged.py`, which then stands in for each worker."""
    monkeypatch.setattr(handle, "WORKER", "sabotaged")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("support")), prepend=os.pathsep)
    monkeypatch.setenv("SABOTAGE", str(tmp_path / "orders.json"))
    return lambda *orders: (tmp_path / "orders.json").write_text(json.dumps(orders))


@pytest.fixture
def two_devices(device, monkeypatch):
    """The `device` option for a GPU with the CPU, or for two stand-ins, which workers take for the CPU."""
    if device != "cpu":
        return ["cuda:0", "cpu"]
    monkeypatch.setattr(
        selection, "choose", lambda names, found: [discovery.Device(n, n, "", 1, 1) for n in "ab"]
    )
    monkeypatch.setattr(selection, "discover", lambda: discovery.Discovery((), "this is a test"))
    return "auto"


@pytest.fixture
def slicewise(capsys, monkeypatch, tmp_path):
    """The command in this process, which is quicker where nothing is to run."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["slicewise", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return (ended.value.code, *capsys.readouterr())

    return call
