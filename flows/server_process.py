"""A Prefect server, in a child process.

It is sent a host and port to be the full server of `slicewise serve`, or None to be a run's private one.
It answers with its port, and stops in good order at the next message.
"""

import asyncio
import threading
from contextlib import nullcontext

import uvicorn

from ..tasks.process.child import Link
from .prefect_internals import server_app


def main(link: Link) -> None:
    asyncio.run(_serve(link, link.receive()))
    link.exit()


async def _serve(link: Link, address: tuple[str, int] | None) -> None:
    app = await server_app(is_private=not address)
    host, port = address or ("127.0.0.1", 0)
    server = uvicorn.Server(
        uvicorn.Config(
            app, host, port, log_level="error" if address else "critical", timeout_graceful_shutdown=5
        )
    )

    def stop_when_told() -> None:
        link.receive()
        server.should_exit = True

    threading.Thread(target=stop_when_told, daemon=True).start()
    # Uvicorn would take the signals, and stop before the flow runs have reported their end.
    server.capture_signals = nullcontext  # pyright: ignore[reportAttributeAccessIssue]
    serving = asyncio.create_task(server.serve())
    while not server.started and not serving.done():
        await asyncio.sleep(0.01)
    link.send(server.servers[0].sockets[0].getsockname()[1] if server.started else None)
    await serving
