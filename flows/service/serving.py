"""`slicewise serve`: a Prefect server if one is needed, and the deployment on it, for as long as it takes."""

import errno
import logging
import os
import socket
import sys
import threading
from contextlib import ExitStack, closing, suppress
from subprocess import PIPE, TimeoutExpired
from urllib.parse import urlsplit

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.settings import PREFECT_API_URL, PREFECT_SERVER_API_AUTH_STRING, get_current_settings

from ...tasks.errors import BadInput
from ...tasks.process.child import Child
from ...tasks.process.threads import in_background
from ..hosts import LOOPBACK, Binding, bypass_proxies, is_loopback
from ..schedules import DEPLOYMENT
from ..server import (
    SERVER,
    Announcement,
    impatient_client,
    new_password,
    read_announcement,
    served_url,
    users_server,
    using_server,
)
from . import access, announcing, retention
from .dispatcher import Dispatcher

PORT = 4200
POLL_SECONDS = 2
PASSING_STATUSES = (408, 425, 429)  # The client's errors that mean: try again later.

log = logging.getLogger("slicewise")


def serve(*, host: str | None = None, port: int | None = None, stop: threading.Event | None = None) -> None:
    """Serve the deployment campaign/default until `stop` is set, or until Ctrl-C. Its runs then checkpoint.

    Unless PREFECT_API_URL names another server, this starts one, by default on 127.0.0.1:4200 with a new password.
    """
    stop, last = stop or threading.Event(), read_announcement()
    url, password = users_server(last)
    chosen = PREFECT_SERVER_API_AUTH_STRING.value()
    if not url or url.rstrip("/") == served_url():
        chosen = chosen or password  # The user's clients would send that one, whatever the profile says.
    # What a crash left in the profile still says where the server was.
    binding = own_binding(host, port, PREFECT_API_URL.value(), served_url(), bool(chosen))
    with ExitStack() as stack:
        stack.enter_context(using_server(url, password))
        server = announcement = None
        if binding:
            url, password = f"{binding.origin}/api", chosen or new_password()
            _clear_the_way(last)
            server = stack.enter_context(closing(_Server(binding, password)))
            while not server.is_up():
                if stop.wait(0.2):
                    return
            announcement = stack.enter_context(announcing.announced(url, password))
            log.info(
                "Prefect's UI is at %s. For its password: slicewise serve --show-password", binding.origin
            )
            stack.enter_context(using_server(url, password))
        api_host = urlsplit(url or "").hostname or ""
        if binding or is_loopback(api_host):
            bypass_proxies(api_host)
        client = stack.enter_context(impatient_client())
        if dispatcher := _await_dispatcher(client, server, stop):
            stack.enter_context(closing(dispatcher))
            if server:
                stack.callback((ending := threading.Event()).set)
                in_background(lambda: retention.keep_pruning(ending))
            log.info("Serving %s at %s", DEPLOYMENT, url)
            _keep_polling(dispatcher, server, announcement, stop)


def served_password() -> str:
    announcement = read_announcement()
    if not (announcement and announcement.is_current()):
        raise BadInput(
            "`slicewise serve` is not running a server of its own, so there is no password to show."
        )
    return announcement.password


def _clear_the_way(last: Announcement | None) -> None:
    home = get_current_settings().home
    if last and last.owner.host == socket.gethostname() and last.is_current():
        raise BadInput(
            f"`slicewise serve` is running already, at {last.url} in process {last.owner.pid}. "
            f"A second server needs another PREFECT_HOME than {home}."
        )
    access.protect_home(home)
    if last:
        announcing.withdraw(last)


def _await_dispatcher(
    client: SyncPrefectClient, server: "_Server | None", stop: threading.Event
) -> Dispatcher | None:
    """At boot, a server elsewhere may come up later than this machine."""
    url, has_said = PREFECT_API_URL.value(), False
    while not stop.is_set():
        try:
            if not server:
                access.require_password()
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


def _keep_polling(
    dispatcher: Dispatcher, server: "_Server | None", announcement: Announcement | None, stop: threading.Event
) -> None:
    is_down = False
    while not stop.is_set():
        if announcement:
            with suppress(OSError, ValueError):  # The user may be editing the file.
                announcing.give_up_profile_if_moved(announcement)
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


def own_binding(
    host: str | None, port: int | None, configured: str | None, served: str | None, has_password: bool
) -> Binding | None:
    """Where to start a server, or None to use the configured one. `served` is where one was last started."""
    if host is None and port is None and configured:
        if configured.rstrip("/") != served:
            return None
        ours = urlsplit(configured)  # As after a reboot.
        host, port = ours.hostname, ours.port
    binding = Binding(LOOPBACK if host is None else host, PORT if port is None else port)
    if not 0 < binding.port < 65536:
        raise BadInput(f"--port {port}: it must be from 1 to 65535.")
    if not is_loopback(binding.host) and not has_password:
        raise BadInput(
            f"On {binding.host or 'every address'} others could reach the server, and whoever can start a run can run "
            "code here. Set PREFECT_SERVER_API_AUTH_STRING=USER:PASSWORD, and PREFECT_API_AUTH_STRING for its clients."
        )
    return binding


class _Server:
    """Prefect's full server, on the user's database. It is started again if it dies."""

    def __init__(self, binding: Binding, password: str) -> None:
        self._binding, self._password, self._has_worked = binding, password, False
        try:
            family = socket.AF_INET6 if ":" in binding.host else socket.AF_INET
            # Held until `serve` ends, so that no other user can take the port while the server starts again.
            self._socket = socket.create_server((binding.host, binding.port), family=family)
        except OSError as error:
            problem = f"The server cannot listen on {binding.host}:{binding.port}: {error.strerror}."
            if error.errno in (errno.EADDRINUSE, errno.EACCES):
                raise BadInput(
                    f"{problem} If `slicewise serve` is not running already, choose another with --port."
                ) from None
            # Not bad input, so that a service manager tries again: at boot, an address or a name may come late.
            raise OSError(f"{problem} Check --host, or try again once the network is up.") from None
        if sys.platform == "win32":  # There a child cannot inherit it.
            self._socket.close()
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
        return self._listening

    def close(self) -> None:
        self._child.send("stop")
        with suppress(TimeoutExpired):  # A migration should not be cut short.
            self._child.process.wait(20 if self._listening else 120)
        self._child.close()
        self._socket.close()

    def _start(self) -> None:
        defaults = {
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            # Prefect's default lets any web page that the user opens start a run.
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": self._binding.origin,
        }
        chosen = get_current_settings().to_environment_variables(exclude_unset=True)
        ours = {"PREFECT_SERVER_ANALYTICS_ENABLED": "false", "PREFECT_SERVER_API_AUTH_STRING": self._password}
        environment = defaults | dict(os.environ) | chosen | ours
        inherited = [] if sys.platform == "win32" else [self._socket.fileno()]
        self._child = Child(SERVER, env=environment, stderr=PIPE, start_new_session=True, pass_fds=inherited)
        self._listening = False
        self._child.send(Binding(self._binding.host, self._binding.port, self._names(), *inherited))

    def _names(self) -> tuple[str, ...]:
        names = [self._binding.host, urlsplit(get_current_settings().server.ui.api_url or "").hostname or ""]
        if not is_loopback(self._binding.host):
            names += [socket.gethostname(), f"{socket.gethostname()}.local", socket.getfqdn()]
        return tuple(names)
