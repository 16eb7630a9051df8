"""What `prefect_internals.py` assumes. After an upgrade of Prefect, these fail first and by name."""

import inspect

import pytest
import uvicorn
from prefect import tags
from prefect.context import TagsContext
from prefect.server.api.server import create_app
from prefect.server.database import provide_database_interface
from prefect.server.models import deployments
from slicewise.flows import prefect_internals as internals


@pytest.mark.parametrize(
    ("function", "parameters"),
    [
        (create_app, "ephemeral webserver_only final"),
        (internals.run_flow, "flow flow_run return_type"),
        (internals.handle_engine_signals, "flow_run_id"),
        (internals.Flow.__call__, "return_state wait_for"),
        (uvicorn.Server.capture_signals, "self"),
    ],
)
def test_the_function_takes_these(function, parameters):
    assert set(parameters.split()) <= inspect.signature(function).parameters.keys()


def test_the_servers_tables_can_be_listed():
    assert {"flow_run", "task_run", "artifact"} <= provide_database_interface().Base.metadata.tables.keys()


def test_the_servers_own_lifespan_starts_what_ours_does():
    source = inspect.getsource(create_app)
    assert "api_app.state.docket = docket" in source and "RunInWebservers" in source


def test_scheduled_runs_are_tagged():
    assert f'"{internals.SCHEDULED_TAG}"' in inspect.getsource(deployments)


def test_tags_can_be_left_behind():
    with tags("mine"), internals.without_tags():
        assert not TagsContext.get().current_tags


def test_a_direct_call_is_intercepted_with_its_parameters_by_name():
    class Echo(internals.InterceptedFlow):
        def intercept(self, parameters, return_state, wait_for):
            return parameters, return_state

    assert Echo(lambda a, b=2: None, name="echo")(1, return_state=True) == ({"a": 1, "b": 2}, True)
