"""Finds a Prefect server: the user's if one is configured, else that of `slicewise serve`, else a private one.

Prefect's own temporary server outlives a kill -9, and migrates the user's database, where a kill or a
second run can leave it unable to start. Ours has a database of its own, and ends with this process.
"""

import atexit
import logging
import os
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.context import FlowRunContext, TaskRunContext
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_KEY,
    PREFECT_API_URL,
    PREFECT_CLIENT_MAX_RETRIES,
    PREFECT_LOGGING_TO_API_ENABLED,
    get_current_settings,
    temporary_settings,
)
from pydantic import TypeAdapter, ValidationError

from ..kernels.scratch import scratch_folder
from ..storage.schema import claims
from ..storage.schema.entries import Owner
from ..tasks.errors import BadInput
from ..tasks.process.child import Child
from ..tasks.process.threads import in_background
from .hosts import LOOPBACK, bypass_proxies, is_loopback
from .prefect_internals import settings_in_every_thread

SERVER = f"{__package__}.server_process"
START_SECONDS = 180
URL_SETTING, PASSWORD_SETTING = "PREFECT_API_URL", "PREFECT_API_AUTH_STRING"

T = TypeVar("T")

log = logging.getLogger("slicewise")
_starting = threading.Lock()


@dataclass(frozen=True)
class Announcement:
    """What `slicewise serve` says of its own server. It is removed at a clean stop, and outlasts a crash."""

    url: str
    password: str = field(repr=False)
    owner: Owner
    profile: str
    added: dict[str, str] = field(repr=False)  # The settings that it put in that profile.
    profiles_before: str = field(repr=False)  # The text of Prefect's profiles without those.
    profiles_after: str = field(repr=False)  # The text with them.

    def is_current(self) -> bool:
        """If not, any user may be listening at that address."""
        if self.owner.host == socket.gethostname():
            return claims.is_alive(self.owner)
        return not is_loopback(urlsplit(self.url).hostname or "")  # Machines can share a home folder.


@contextmanager
def prefect_server() -> Iterator[None]:
    """Call a flow of your own within this, and it runs on the server that `campaign` would use."""
    with some_server(), settings_in_every_thread():
        yield


@contextmanager
def some_server(
    meanwhile: Callable[[], object] = lambda: None, stop: threading.Event | None = None
) -> Iterator[bool]:
    """Gives whether there is one. If a private one must start, `meanwhile` is called, and `stop` ends the wait."""
    is_subflow = bool(FlowRunContext.get() or TaskRunContext.get())
    if is_subflow and not PREFECT_API_URL.value():  # The parent is on Prefect's temporary server.
        yield True
        return
    with known_server() as url:
        if trouble := url and why_silent():
            log.warning("Prefect at %s does not answer (%s), so this run will not show there.", url, trouble)
        is_up = bool(url) and not trouble
        if is_subflow or is_up:
            yield is_up
            return
    with _starting:
        server = _private_server()
    meanwhile()
    stop = stop or threading.Event()
    if not (port := server.port(stop)):
        if not stop.is_set():
            log.warning("Prefect's server did not start, so this run goes on without Prefect.")
            _private_server.cache_clear()
        yield False
        return
    settings: dict[Any, Any] = {
        PREFECT_API_URL: f"http://{LOOPBACK}:{port}/api",
        PREFECT_API_AUTH_STRING: server.password,
        PREFECT_API_KEY: None,
        PREFECT_LOGGING_TO_API_ENABLED: False,
    }
    bypass_proxies(LOOPBACK)
    with temporary_settings(settings):
        if trouble := why_silent():
            log.warning(
                "Prefect's server cannot be reached (%s), so this run goes on without Prefect.", trouble
            )
        yield not trouble


@contextmanager
def known_server() -> Iterator[str | None]:
    """Points Prefect at the configured server, else at that of `slicewise serve` if it is running."""
    announcement = read_announcement()
    url, password = users_server(announcement)
    is_served = False
    if (
        announcement
        and announcement.is_current()
        and (url or announcement.url).rstrip("/") == announcement.url
    ):
        url, password, is_served = announcement.url, announcement.password, True
    if url and (host := urlsplit(url).hostname) and (is_served or is_loopback(host)):
        bypass_proxies(host)
    with using_server(url, password):
        yield url


def users_server(announcement: Announcement | None) -> tuple[str | None, str]:
    """The address and the password in Prefect's settings, without those that `serve` put there."""
    url, password = PREFECT_API_URL.value(), PREFECT_API_AUTH_STRING.value() or ""
    added = announcement.added if announcement else {}
    if url == added.get(URL_SETTING):
        url = None
    if password == added.get(PASSWORD_SETTING) and PASSWORD_SETTING not in os.environ:
        password = ""
    return url, password


def using_server(url: str | None, password: str) -> AbstractContextManager[object]:
    """No password is "" and not None, with which a child process would take the one in the profile."""
    return temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: password})


def new_password() -> str:
    """One for each server, since while that is down, any user can listen at its port and be sent the last."""
    return f"slicewise:{secrets.token_hex(16)}"


def is_private() -> bool:
    """Whether Prefect is pointed at this process's own server, where nobody can watch a run or cancel it."""
    has_one = _private_server.cache_info().currsize
    return bool(has_one) and PREFECT_API_AUTH_STRING.value() == _private_server().password


def announcement_file() -> Path:
    return get_current_settings().home / "slicewise-server.json"


def read_announcement() -> Announcement | None:
    try:
        return TypeAdapter(Announcement).validate_json(announcement_file().read_bytes())
    except (OSError, ValidationError):
        return None


def served_url_file() -> Path:
    """Holds the address at which `slicewise serve` last had its own server."""
    return get_current_settings().home / "slicewise-api-url"


def served_url() -> str | None:
    try:
        return served_url_file().read_text().strip() or None
    except OSError:
        return None


@contextmanager
def impatient_client(retries: int = 3) -> Iterator[SyncPrefectClient]:
    """Prefect's usual client tries each call for over a minute. This one only outwaits a busy database."""
    with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: retries}):
        try:
            client = get_client(sync_client=True, httpx_settings={"timeout": 15})
        except (ValueError, httpx.InvalidURL) as error:
            raise BadInput(
                f"Prefect's client refuses its settings: {error}. Check PREFECT_API_URL, and HTTP_PROXY, HTTPS_PROXY, "
                "ALL_PROXY and NO_PROXY in both cases."
            ) from None
        with client:
            yield client


@contextmanager
def answering_client(what: str, retries: int = 5) -> Iterator[SyncPrefectClient]:
    """For a server that outlasts this process, which `what` needs."""
    with known_server() as url:
        if not url:
            raise BadInput(f"{what} needs a Prefect server. Start `slicewise serve`, or set PREFECT_API_URL.")
        try:
            with impatient_client(retries) as client:
                yield client
        except httpx.HTTPError as error:
            raise BadInput(
                f"Prefect at {url} does not answer ({error}). Is `slicewise serve` running?"
            ) from None


def all_pages(read: Callable[..., list[T]], **filters: Any) -> list[T]:
    """Prefect cuts a reply short, by default at 200, and does not say so."""
    found: list[T] = []
    while page := read(offset=len(found), **filters):
        found += page
    return found


def why_silent() -> str:
    """Empty if the server answers."""
    try:
        with impatient_client(retries=0) as client:
            client.hello()  # Unlike the health check, this needs the password if there is one.
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        return "status 401: check PREFECT_API_AUTH_STRING" if status == 401 else f"status {status}"
    except (httpx.HTTPError, BadInput) as error:
        return str(error) or type(error).__name__
    return ""


class _PrivateServer:
    def __init__(self) -> None:
        self.password = new_password()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        at_exit = ExitStack()
        atexit.register(at_exit.close)
        home = at_exit.enter_context(scratch_folder("slicewise-prefect-"))
        environment |= {
            "PREFECT_HOME": str(home),
            "PREFECT_SERVER_API_AUTH_STRING": self.password,
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            "PREFECT_SERVER_UI_ENABLED": "false",
            "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
        }
        # Elsewhere, Prefect would read a .env or prefect.toml of the user's, which may name their database.
        # In a session of its own, it survives a kill of the whole group for long enough to remove its folder.
        self._child = Child(SERVER, str(home), env=environment, cwd=home, start_new_session=True)
        self._child.send(None)
        self._port = in_background(partial(self._child.inbox.get, timeout=START_SECONDS))
        at_exit.callback(self._child.close, grace=5)

    def port(self, stop: threading.Event) -> int | None:
        while not self._port.done():
            if stop.wait(0.05):
                return None
        return None if self._port.exception() else self._port.result()


_private_server = cache(_PrivateServer)
