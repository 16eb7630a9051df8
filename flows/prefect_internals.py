"""All that relies on parts of Prefect which are not its public interface.

tests/flows/test_prefect_internals.py fails by name when an upgrade changes one of them. The server's modules take
seconds to import, so they are imported where they are used.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import datetime
from typing import Any
from uuid import UUID

from prefect import Flow, context, get_client
from prefect._vendor.croniter import CroniterBadDateError, croniter
from prefect.client.schemas.schedules import SCHEDULE_TYPES
from prefect.context import TagsContext
from prefect.engine import handle_engine_signals
from prefect.flow_engine import run_flow
from prefect.utilities.callables import get_call_parameters

SCHEDULED_TAG = "auto-scheduled"  # Prefect puts it on each run that a schedule starts.


class InterceptedFlow(Flow[..., Any], ABC):
    """A flow whose direct calls reach `intercept` before Prefect's engine. A deployment's runs do not."""

    def __call__(self, *args: Any, return_state: bool = False, wait_for: Any = None, **kwargs: Any) -> Any:  # pyright: ignore
        return self.intercept(
            get_call_parameters(self.fn, args, kwargs), return_state=return_state, wait_for=wait_for
        )

    @abstractmethod
    def intercept(self, parameters: dict[str, Any], return_state: bool, wait_for: Any) -> Any: ...

    def run_in_engine(self, **arguments: Any) -> Any:
        return super().__call__(**arguments)


def without_tags() -> TagsContext:
    """For a task with tags, Prefect first asks the API for a slot, and the device would wait."""
    return TagsContext()


@contextmanager
def settings_in_every_thread() -> Iterator[None]:
    """A plain thread, such as that of Prefect's process pool, would see the settings as they were at import."""
    before, context.GLOBAL_SETTINGS_CONTEXT = context.GLOBAL_SETTINGS_CONTEXT, context.get_settings_context()
    try:
        yield
    finally:
        context.GLOBAL_SETTINGS_CONTEXT = before


def execute_run(flow: Flow[..., Any], run_id: UUID) -> None:
    """Run a flow run that exists already, as Prefect's own runner does in the process that it starts."""
    with handle_engine_signals(run_id), get_client(sync_client=True) as client:
        run_flow(flow, flow_run=client.read_flow_run(run_id), return_type="state")


def next_ticks(schedule: SCHEDULE_TYPES, start: datetime, count: int) -> list[datetime]:
    """As the server's scheduler makes them, from `start` on."""
    from prefect.server.schemas import schedules

    servers = getattr(schedules, type(schedule).__name__).model_validate(schedule.model_dump())
    try:
        return list(servers._get_dates_generator(n=count, start=start))
    except CroniterBadDateError:  # As for the 30th of February.
        return []


def cron_value(word: str, field: int) -> Any:
    """What a number or a name means in that field of a cron line. The last day of a month is "l"."""
    return croniter.expand(" ".join(word if at == field else "*" for at in range(5)))[0][field][0]


async def server_app(is_private: bool) -> Any:
    """A private server has an empty database, and none of the services that would make it grow over weeks."""
    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface
    from sqlalchemy.schema import CreateIndex, CreateTable

    if not is_private:
        return create_app(final=True)
    database = provide_database_interface()  # An empty one needs no migrations, which take half a minute.
    async with (await database.engine()).begin() as connection:
        for table in database.Base.metadata.tables.values():
            await connection.execute(CreateTable(table))
            for index in table.indexes:  # Prefect declares some twice, which create_all() refuses.
                await connection.execute(CreateIndex(index, if_not_exists=True))
    app: Any = create_app(ephemeral=True, webserver_only=True, final=True)
    app.router.lifespan_context = _without_worker
    return app


@asynccontextmanager
async def _without_worker(app: Any) -> AsyncIterator[None]:
    """Prefect's own lifespan adds a worker for its queue of chores, whose polling takes 2% of a core.

    Those chores tidy logs, work queues and schedules, of which a private server has none.
    """
    from docket import Docket
    from prefect.server.services.base import RunInWebservers

    async with Docket(url="memory://") as app.api_app.state.docket, RunInWebservers.running():
        yield
