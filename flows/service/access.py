"""Who may start a run. Whoever can, can run code as the user of `slicewise serve`."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

import httpx
from prefect.settings import get_current_settings

from ...tasks.errors import BadInput

DATABASE_FILES = ("prefect.db", "prefect.db-wal", "prefect.db-shm")


def protect_home(home: Path) -> None:
    """Keep other users from the files in Prefect's folder, which Prefect does only if it makes the folder itself."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if sys.platform == "win32":  # Files have no modes there, but the permissions of their folder.
        return
    found = home.stat()
    if found.st_uid != os.geteuid() or found.st_mode & stat.S_ISVTX:
        raise BadInput(
            f"Prefect's folder {home} is another user's, or is shared. Whoever can write there can run code as you. "
            "Set PREFECT_HOME to a folder of your own."
        )
    home.chmod(stat.S_IMODE(found.st_mode) & ~(stat.S_IWGRP | stat.S_IWOTH))
    if not (database := home / DATABASE_FILES[0]).exists():
        database.touch(mode=0o600)  # SQLite gives its other files the mode of this one.
    for name in DATABASE_FILES:
        with suppress(FileNotFoundError):
            (home / name).chmod(0o600)


def require_password() -> None:
    """Refuse the configured server if anyone can start a run on it. Raises `httpx.HTTPError` while it is down."""
    settings = get_current_settings()
    url = httpx.URL(f"{(settings.api.url or '').rstrip('/')}/hello")
    if settings.api.auth_string or settings.api.key or settings.client.custom_headers or url.userinfo:
        # This sends no secret, so it does not need the user's settings for certificates.
        reply = httpx.get(url.copy_with(userinfo=b""), verify=False, timeout=15)
        if reply.is_server_error:
            reply.raise_for_status()
        if not reply.is_success:
            return
        problem = "answers without a password"
    else:
        problem = "is configured with no password"
    raise BadInput(
        f"Prefect at {settings.api.url} {problem}, so whoever reaches that address could run code as you. Start that "
        "server with PREFECT_SERVER_API_AUTH_STRING=USER:PASSWORD, and set PREFECT_API_AUTH_STRING to the same here. "
        "Or give --port, and `serve` starts a server of its own."
    )
