"""A Prefect server, in a child process.

It is sent a host and port to be the full server of `slicewise serve`, or None to be a run's private one.
It answers with its port, and stops in good order at the next message.
"""

import asyncio
import threading
from contextlib import nullcontext

import uvicorn
from prefect.server.api.server import create_app
from prefect.server.database import provide_database_interface
from sqlalchemy.schema import CreateIndex, CreateTable

from ..tasks.process.child import Link


def main(link: Link) -> None:
    asyncio.run(_serve(link, link.receive()))
    link.exit()


async def _serve(link: Link, address: tuple[str, int] | None) -> None:
    if address:
        app = create_app(final=True)
    else:
        await _create_tables()
        # Without the services that record tasks and events, it does not grow over weeks.
        app = create_app(ephemeral=True, webserver_only=True, final=True)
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


async def _create_tables() -> None:
    """An empty database needs no migrations, which would take half a minute."""
    database = provide_database_interface()
    async with (await database.engine()).begin() as connection:
        for table in database.Base.metadata.tables.values():
            await connection.execute(CreateTable(table))
            for index in table.indexes:  # Prefect declares some twice, which create_all() refuses.
                await connection.execute(CreateIndex(index, if_not_exists=True))
