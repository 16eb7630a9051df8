"""`slicewise serve`: a Prefect server if one is needed, and the deployment on it, for as long as it takes."""

import errno
import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from subprocess import TimeoutExpired
from typing import Any
from urllib.parse import urlsplit

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_URL,
    get_current_settings,
    temporary_settings,
    update_current_profile,
)

from ...tasks.errors import BadInput
from ...tasks.process.child import Child
from ..proxies import bypass_proxies, is_loopback
from ..schedules import DEPLOYMENT
from ..server import SERVER, impatient_client, served_url, served_url_file
from .dispatcher import Dispatcher

HOST, PORT = "127.0.0.1", 4200
POLL_SECONDS = 2
PASSING_STATUSES = (408, 425, 429)  # The client's errors that mean: try again later.

log = logging.getLogger("slicewise")


@dataclass(frozen=True)
class Listener:
    host: str
    port: int

    @property
    def origin(self) -> str:
        """As this machine reaches it."""
        host = {"0.0.0.0": HOST, "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)


def serve(*, host: str | None = None, port: int | None = None, stop: threading.Event | None = None) -> None:
    """Serve the deployment campaign/default until `stop` is set, or until Ctrl-C. Its runs then checkpoint.

    Unless PREFECT_API_URL names another server, this starts one, by default on 127.0.0.1:4200.
    """
    stop, settings = stop or threading.Event(), get_current_settings()
    password = settings.server.api.auth_string
    listener = own_listener(
        host, port, settings.api.url, served_url(), bool(password and password.get_secret_value())
    )
    with ExitStack() as stack:
        server = None
        if listener:
            server = stack.enter_context(closing(_Server(listener)))
            ours: dict[Any, Any] = {
                PREFECT_API_URL: f"{listener.origin}/api",
                PREFECT_API_AUTH_STRING: password,
            }
            if settings.api.url in (None, served_url()) and "PREFECT_API_URL" not in os.environ:
                stack.enter_context(_in_profile(f"{listener.origin}/api"))
            stack.enter_context(temporary_settings(ours))
        api_host = urlsplit(PREFECT_API_URL.value()).hostname or ""
        if listener or is_loopback(api_host):
            bypass_proxies(api_host)
        client = stack.enter_context(impatient_client())
        if dispatcher := _await_dispatcher(client, server, stop):
            stack.enter_context(closing(dispatcher))
            url = PREFECT_API_URL.value()
            log.info("Serving %s at %s", DEPLOYMENT, url)
            _keep_polling(dispatcher, server, stop)


@contextmanager
def _in_profile(url: str) -> Iterator[None]:
    """Otherwise the `prefect` command would start a server of its own, and --watch would never hear of the run."""
    update_current_profile({PREFECT_API_URL: url})
    log.info("Until this ends, your Prefect profile has PREFECT_API_URL=%s", url)
    try:
        yield
    finally:
        update_current_profile({PREFECT_API_URL: None})


def _await_dispatcher(
    client: SyncPrefectClient, server: "_Server | None", stop: threading.Event
) -> Dispatcher | None:
    """At boot, a server elsewhere may come up later than this machine."""
    url, has_said = PREFECT_API_URL.value(), False
    while not stop.is_set():
        try:
            if not server or server.is_up():
                return Dispatcher(client)
        except httpx.HTTPError as error:
            status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else 0
            is_refusal = httpx.codes.is_client_error(status) and status not in PASSING_STATUSES
            if is_refusal or isinstance(error, httpx.UnsupportedProtocol):
                raise BadInput(
                    f"Prefect at {url} cannot be used: {str(error).splitlines()[0]}. Check PREFECT_API_URL, and "
                    "PREFECT_API_AUTH_STRING or PREFECT_API_KEY."
                ) from None
            if not has_said:
                log.warning("Waiting for Prefect at %s, which does not answer (%s).", url, error)
            has_said = True
        stop.wait(POLL_SECONDS if has_said else 0.2)
    return None


def _keep_polling(dispatcher: Dispatcher, server: "_Server | None", stop: threading.Event) -> None:
    is_down = False
    while not stop.is_set():
        try:
            if server and not server.is_up():
                raise ConnectionError("it is starting")
            dispatcher.poll()
            if is_down:
                log.warning("Prefect answers again.")
            is_down = False
        except Exception as error:  # Whatever it is, to give up would end the runs.
            if not is_down:
                log.warning("Prefect does not answer (%s). Runs go on, and new ones wait for it.", error)
            is_down = True
        stop.wait(POLL_SECONDS)


def own_listener(
    host: str | None, port: int | None, configured: str | None, served: str | None, has_password: bool
) -> Listener | None:
    """Where to start a server, or None to use the configured one. `served` is where one was last started."""
    if host is None and port is None and configured:
        if configured.rstrip("/") != served:
            return None
        ours = urlsplit(configured)  # As after a reboot.
        host, port = ours.hostname, ours.port
    listener = Listener(HOST if host is None else host, PORT if port is None else port)
    if not 0 < listener.port < 65536:
        raise BadInput(f"--port {port}: it must be from 1 to 65535.")
    if not listener.is_loopback and not has_password:
        raise BadInput(
            f"On {listener.host or 'every address'} others could reach the server, and whoever can start a run can run "
            "code here. Set PREFECT_SERVER_API_AUTH_STRING=USER:PASSWORD, and PREFECT_API_AUTH_STRING for its clients."
        )
    return listener


class _Server:
    """Prefect's full server, on the user's database. It is started again if it dies."""

    def __init__(self, listener: Listener) -> None:
        self._listener, self._has_worked = listener, False
        try:
            family = socket.AF_INET6 if ":" in listener.host else socket.AF_INET
            socket.create_server((listener.host, listener.port), family=family).close()
        except OSError as error:
            problem = f"The server cannot listen on {listener.host}:{listener.port}: {error.strerror}."
            if error.errno in (errno.EADDRINUSE, errno.EACCES):
                raise BadInput(
                    f"{problem} If `slicewise serve` is not running already, choose another with --port."
                ) from None
            # Not bad input, so that a service manager tries again: at boot, an address or a name may come late.
            raise OSError(f"{problem} Check --host, or try again once the network is up.") from None
        log.info("Starting a Prefect server. The first time, this takes about a minute.")
        self._start()

    def is_up(self) -> bool:
        if self._child.process.poll() is not None:
            self._child.close()
            if not self._has_worked:
                raise OSError("Prefect's server did not start. Its own message is above.")
            log.warning("Prefect's server has ended. Starting it again.")
            self._start()
        if not self._listening and not self._child.inbox.empty() and self._child.inbox.get():
            self._listening = self._has_worked = True
            log.info("Prefect's UI is at %s", self._listener.origin)
            served_url_file().write_text(f"{self._listener.origin}/api\n")
        return self._listening

    def close(self) -> None:
        self._child.send("stop")
        with suppress(TimeoutExpired):  # A migration should not be cut short.
            self._child.process.wait(20 if self._listening else 120)
        self._child.close()

    def _start(self) -> None:
        defaults = {
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            # Prefect's default lets any web page that the user opens start a run.
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": self._listener.origin,
        }
        chosen = get_current_settings().to_environment_variables(exclude_unset=True)
        environment = defaults | dict(os.environ) | chosen | {"PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
        self._child, self._listening = Child(SERVER, env=environment, start_new_session=True), False
        self._child.send((self._listener.host, self._listener.port))
