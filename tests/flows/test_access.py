"""Who learns the password of `slicewise serve`, and which servers are trusted. No real server is started."""

import json
import os
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from campaigns import STEADY
from prefect.context import SettingsContext, root_settings_context
from prefect.settings import PREFECT_API_AUTH_STRING, get_current_settings, update_current_profile
from slicewise.flows import serve
from slicewise.flows.deployed import check_owners
from slicewise.flows.hosts import Binding
from slicewise.flows.server import known_server, read_announcement
from slicewise.flows.service import access
from slicewise.flows.service.announcing import announced, give_up_profile_if_moved, withdraw
from slicewise.flows.service.serving import served_password
from slicewise.tasks.errors import BadInput
from slicewise.tasks.planning.plan import make_plan
from slicewise.tasks.planning.request import Request

URL, OTHER, PASSWORD = "http://127.0.0.1:4300/api", "https://prefect.example/api", "slicewise:dummy"
MINE = '# Mine.\nactive = "work"\n\n[profiles.work]\nPREFECT_LOGGING_LEVEL = "ERROR"\n'

posix_only = pytest.mark.skipif(os.name != "posix", reason="files have no modes")


@pytest.fixture
def profiles(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    (file := tmp_path / "profiles.toml").write_text(MINE)
    return file


@contextmanager
def new_process(**environment):
    """Prefect's settings as a process that starts now would read them."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        patch.setattr(SettingsContext, "get", lambda: None)
        context = root_settings_context()
        patch.setattr(SettingsContext, "get", lambda: SettingsContext.__var__.get(None))
        with context:
            yield


def for_prefect():
    with new_process():
        return get_current_settings().api.url, PREFECT_API_AUTH_STRING.value()


def for_slicewise(**environment):
    with new_process(**environment), known_server() as url:
        inherited = get_current_settings().to_environment_variables(exclude_unset=True)
        assert inherited["PREFECT_API_AUTH_STRING"] == PREFECT_API_AUTH_STRING.value()
        return url, PREFECT_API_AUTH_STRING.value()


def rewrite_owner(home, **changes):
    said = json.loads((file := home / "slicewise-server.json").read_text())
    file.write_text(json.dumps(said | {"owner": said["owner"] | changes}))


def test_both_commands_find_the_server_and_the_profile_is_put_back(profiles):
    with new_process(), announced(URL, PASSWORD):
        assert for_prefect() == for_slicewise() == (URL, PASSWORD)
        assert served_password() == PASSWORD
    assert profiles.read_text() == MINE
    assert for_slicewise() == (None, "")
    with new_process(), pytest.raises(BadInput, match="not running"):
        served_password()


@posix_only
def test_a_profile_that_others_could_open_never_holds_the_password(profiles):
    profiles.symlink_to(profiles.rename(target := profiles.with_name("linked.toml")))
    target.chmod(0o644)
    with target.open() as opened_before, new_process(), announced(URL, PASSWORD):
        assert opened_before.read() == MINE
        assert profiles.is_symlink() and PASSWORD in target.read_text()
        assert {file.stat().st_mode & 0o777 for file in profiles.parent.iterdir()} == {0o600}


def test_another_server_is_not_sent_the_password(profiles):
    with new_process(), announced(URL, PASSWORD):
        assert for_slicewise(PREFECT_API_URL=OTHER) == (OTHER, "")
        assert for_slicewise(PREFECT_API_URL=OTHER, PREFECT_API_AUTH_STRING="a:b") == (OTHER, "a:b")


@pytest.mark.parametrize(
    "line", [f'PREFECT_API_URL = "{OTHER}"', 'PREFECT_API_KEY = "dummy"', 'PREFECT_API_AUTH_STRING = "a:b"']
)
def test_a_profile_for_another_server_is_left_alone(profiles, line):
    profiles.write_text(MINE + line)
    with new_process(), announced(URL, PASSWORD):
        assert profiles.read_text() == MINE + line
        assert for_slicewise(PREFECT_API_URL=URL) == (URL, PASSWORD)


def test_the_users_own_setting_of_our_address_stays(profiles):
    profiles.write_text(f'{MINE}PREFECT_API_URL = "{URL}"')
    with new_process(), announced(URL, PASSWORD):
        assert for_prefect() == (URL, PASSWORD)
    assert for_prefect() == (URL, None)


def test_a_profile_that_moves_to_another_server_loses_only_the_password(profiles):
    with new_process(), announced(URL, PASSWORD) as announcement:
        give_up_profile_if_moved(announcement)
        assert for_prefect() == (URL, PASSWORD)
        with new_process():
            update_current_profile({"PREFECT_API_URL": OTHER, "PREFECT_API_KEY": "dummy-key"})
        give_up_profile_if_moved(announcement)
        assert for_prefect() == (OTHER, None)
    assert for_prefect() == (OTHER, None) and "dummy-key" in profiles.read_text()


@pytest.mark.parametrize("owner", [{"birth": "an earlier boot"}, {"host": "another-machine"}])
def test_the_address_of_a_serve_that_is_not_running_here_is_not_used(profiles, owner):
    with new_process(), announced(URL, PASSWORD):
        rewrite_owner(profiles.parent, **owner)
        assert for_slicewise() == (None, "")
        withdraw(read_announcement())  # As the next `serve` does.
        assert profiles.read_text() == MINE and not read_announcement()


@contextmanager
def answering(status):
    """Gives its address, and the Authorization header of each request."""
    sent = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent.append(self.headers["Authorization"])
            self.send_response(status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/api", sent
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("status", "password", "problem"),
    [
        (200, "", "with no password"),
        (401, "", "with no password"),
        (200, "a:b", "answers without a password"),
    ],
)
def test_serve_takes_no_runs_from_a_server_without_a_password(profiles, status, password, problem):
    with answering(status) as (url, sent), new_process(PREFECT_API_URL=url, PREFECT_API_AUTH_STRING=password):
        with pytest.raises(BadInput, match=problem):
            serve()
        assert not any(sent)


def test_a_server_that_asks_for_the_password_is_trusted_and_a_busy_one_not_yet(profiles):
    given = {"PREFECT_API_KEY": "dummy", "NO_PROXY": "127.0.0.1"}
    with answering(401) as (url, sent), new_process(PREFECT_API_URL=url, **given):
        access.require_password()
        assert sent == [None]
    with (
        answering(503) as (url, _),
        new_process(PREFECT_API_URL=url, **given),
        pytest.raises(httpx.HTTPError),
    ):
        access.require_password()


@posix_only
def test_others_cannot_write_in_prefects_folder_or_read_its_database(tmp_path):
    (database := tmp_path / "prefect.db").write_text("runs")
    database.chmod(0o666)
    tmp_path.chmod(0o777)
    access.protect_home(tmp_path)
    assert (tmp_path.stat().st_mode & 0o777, database.stat().st_mode & 0o777) == (0o755, 0o600)
    assert database.read_text() == "runs"


@posix_only
def test_a_shared_folder_or_another_users_is_refused_as_prefects(tmp_path, monkeypatch):
    (shared := tmp_path / "shared").mkdir()
    shared.chmod(0o1777)
    with pytest.raises(BadInput, match="PREFECT_HOME"):
        access.protect_home(shared)
    assert shared.stat().st_mode & 0o7777 == 0o1777
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    with pytest.raises(BadInput, match="PREFECT_HOME"):
        access.protect_home(tmp_path)


@pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="only root can give a file away")
@pytest.mark.parametrize("taken", ["s.zarr", "mine.py"])
def test_what_another_user_put_in_a_public_folder_is_not_run_unattended(tmp_path, store, taken):
    shutil.copy(STEADY, tmp_path / "mine.py")
    named, stored = Request(f"{tmp_path}/mine.py:workload", store, {"stop": 10}), Request(None, store)
    plan = make_plan(named)
    plan.create_store(plan.first_head())
    tmp_path.chmod(0o1777)
    check_owners(stored)
    os.chown(tmp_path / taken, 65534, -1)
    for request in (named, stored):
        with pytest.raises(BadInput, match=f"{taken} is another user's"):
            check_owners(request)
    tmp_path.chmod(0o775)  # As in a group's folder.
    check_owners(stored)


@pytest.mark.parametrize(
    ("header", "on_loopback", "on_every_address"),
    [
        *[
            (ours, True, True)
            for ours in ("127.0.0.1:4200", "LocalHost:8000", "localhost.", "[::1]:1", "lab-1")
        ],
        *[(address, False, True) for address in ("192.0.2.1:4200", "[2001:db8::1]")],
        *[
            (foreign, False, False)
            for foreign in ("", "other.example", "127.0.0.1.other.example", "lab-1.other.example:4200")
        ],
        *[(odd, False, False) for odd in ("a@localhost", "localhost/health", "localhost:1@other.example")],
    ],
)
def test_the_names_that_a_server_answers_to(header, on_loopback, on_every_address):
    assert Binding("127.0.0.1", 4200, ("Lab-1",)).answers_to(header) == on_loopback
    assert Binding("0.0.0.0", 4200, ("Lab-1",)).answers_to(header) == on_every_address
