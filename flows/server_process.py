"""The private Prefect server. It runs in a child process, in a folder of its own."""

import asyncio
import socket

import uvicorn
from prefect.server.api.server import create_app
from prefect.server.database import provide_database_interface
from sqlalchemy.schema import CreateIndex, CreateTable

from ..tasks.child import Link


def main(link: Link) -> None:
    asyncio.run(_serve(link))


async def _serve(link: Link) -> None:
    # An empty database needs no migrations, which would take half a minute.
    database = provide_database_interface()
    async with (await database.engine()).begin() as connection:
        for table in database.Base.metadata.tables.values():
            await connection.execute(CreateTable(table))
            for index in table.indexes:  # Prefect declares some twice, which create_all() refuses.
                await connection.execute(CreateIndex(index, if_not_exists=True))
    # Without the services that record tasks and events, it does not grow over weeks.
    app = create_app(ephemeral=True, webserver_only=True, final=True)
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
    serving = asyncio.create_task(server.serve([listener]))
    while not server.started and not serving.done():
        await asyncio.sleep(0.01)
    link.send(listener.getsockname()[1] if server.started else None)
    await serving
