"""Finds a Prefect server: the user's if one is configured and answers, else a private one.

Prefect's own temporary server outlives a kill -9, and migrates the user's database, where a kill or a
second run can leave it unable to start. Ours has a database of its own, and ends with this process.
"""

import atexit
import logging
import os
import secrets
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from queue import Empty
from typing import Any

import httpx
from prefect import get_client
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_KEY,
    PREFECT_API_URL,
    PREFECT_LOGGING_TO_API_ENABLED,
    temporary_settings,
)

from ..tasks.child import Child

START_SECONDS = 180

log = logging.getLogger("slicewise")
_starting = threading.Lock()


@contextmanager
def some_server(meanwhile: Callable[[], object]) -> Iterator[bool]:
    """Gives whether there is one. `meanwhile` is called while a private server starts."""
    if PREFECT_API_URL.value() and _answers():
        meanwhile()
        yield True
        return
    with _starting:
        server = _private_server()
    meanwhile()
    if not (port := server.port()):
        log.warning("Prefect's server did not start, so this run goes on without Prefect.")
        _private_server.cache_clear()
        yield False
        return
    settings: dict[Any, Any] = {
        PREFECT_API_URL: f"http://127.0.0.1:{port}/api",
        PREFECT_API_AUTH_STRING: server.password,
        PREFECT_API_KEY: None,
        PREFECT_LOGGING_TO_API_ENABLED: False,
    }
    with temporary_settings(settings):
        yield True


def _answers() -> bool:
    with get_client(sync_client=True, httpx_settings={"timeout": 10}) as client:
        if error := client.api_healthcheck():
            reason = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else error
            log.warning(
                "Prefect at %s does not answer (%s), so this run will not show there.",
                PREFECT_API_URL.value(),
                reason,
            )
        return not error


class _PrivateServer:
    def __init__(self) -> None:
        self.password = f"slicewise:{secrets.token_hex(16)}"
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        home = tempfile.mkdtemp(prefix="slicewise-prefect-")
        environment |= {
            "PREFECT_HOME": home,
            "PREFECT_SERVER_API_AUTH_STRING": self.password,
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            "PREFECT_SERVER_UI_ENABLED": "false",
            "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
        }
        # Elsewhere, Prefect would read a .env or prefect.toml of the user's, which may name their database.
        # In a session of its own, it survives a kill of the whole group for long enough to remove its folder.
        self._child = Child(
            f"{__package__}.server_process", home, env=environment, cwd=home, start_new_session=True
        )
        self._port: int | None = None
        atexit.register(self._child.close, grace=5)

    def port(self) -> int | None:
        with _starting, suppress(Empty):
            self._port = self._port or self._child.inbox.get(timeout=START_SECONDS)
        return self._port


_private_server = cache(_PrivateServer)
