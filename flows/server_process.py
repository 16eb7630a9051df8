"""A Prefect server, in a child process.

It is sent a `Binding` to be the full server of `slicewise serve`, or None to be a run's private one.
It answers with its port, and stops in good order at the next message.
"""

import asyncio
import socket
import threading
from contextlib import nullcontext
from typing import Any

import uvicorn

from ..tasks.process.child import Link
from .hosts import LOOPBACK, Binding
from .prefect_internals import server_app

FOREIGN_HOST = (
    b"This server does not go by that name. To add one, set PREFECT_SERVER_UI_API_URL=http://NAME:PORT/api.\n"
)


def main(link: Link) -> None:
    asyncio.run(_serve(link, link.receive()))
    link.exit()


async def _serve(link: Link, given: Binding | None) -> None:
    binding = given or Binding(LOOPBACK, 0)
    app = checking_host(await server_app(is_private=not given), binding)
    level = "error" if given else "critical"
    server = uvicorn.Server(
        uvicorn.Config(app, binding.host, binding.port, log_level=level, timeout_graceful_shutdown=5)
    )

    def stop_when_told() -> None:
        link.receive()
        server.should_exit = True

    threading.Thread(target=stop_when_told, daemon=True).start()
    # Uvicorn would take the signals, and stop before the flow runs have reported their end.
    server.capture_signals = nullcontext  # pyright: ignore[reportAttributeAccessIssue]
    inherited = None if binding.descriptor is None else [socket.socket(fileno=binding.descriptor)]
    serving = asyncio.create_task(server.serve(inherited))
    while not server.started and not serving.done():
        await asyncio.sleep(0.01)
    link.send(server.servers[0].sockets[0].getsockname()[1] if server.started else None)
    await serving


def checking_host(app: Any, binding: Binding) -> Any:
    """A web page can point a name of its own at this machine, and the browser then lets it talk to the server."""

    async def checked(scope: dict[str, Any], receive: Any, send: Any) -> None:
        hosts = [value.decode("latin-1") for name, value in scope.get("headers", ()) if name == b"host"]
        if scope["type"] == "lifespan" or (len(hosts) == 1 and binding.answers_to(hosts[0])):
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await send(
                {"type": "http.response.start", "status": 403, "headers": [(b"content-type", b"text/plain")]}
            )
            await send({"type": "http.response.body", "body": FOREIGN_HOST})

    return checked
