"""The decisions behind `serve` and `schedule`, with no server and no clock."""

import os
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
import toy_store
from campaigns import created
from slicewise.cli import streams
from slicewise.cli.commands import app
from slicewise.flows.deployed import check_absolute, check_unrounded
from slicewise.flows.hosts import Binding
from slicewise.flows.prefect_internals import next_ticks
from slicewise.flows.reporting.reporter import summary_of
from slicewise.flows.scheduled_runs import Go, Holder, decide
from slicewise.flows.schedules import list_command
from slicewise.flows.service.serving import own_binding
from slicewise.flows.timetable import open_since, timetable
from slicewise.storage.schema.entries import Failure, Finding
from slicewise.storage.schema.spans import Span
from slicewise.storage.store import Store
from slicewise.tasks.errors import BadInput
from slicewise.tasks.options import Options, Settings
from slicewise.tasks.planning.plan import make_plan
from slicewise.tasks.planning.request import Request

HOUR = 3600
ALWAYS, NIGHT = Settings.of(Options()), Settings.of(Options(duration="8h"))
OURS = "http://127.0.0.1:4300/api"


@pytest.fixture
def head(store):
    toy_store.create(store)
    return Store(store).read()


def test_a_tick_resumes_only_an_interrupted_campaign(head):
    assert decide(head, [], 0, ALWAYS) == Go(None)
    for change, word in (
        ({"paused": True}, "paused"),
        ({"failure": Failure(Span(0, 1), "")}, "failed"),
        ({"frontier": toy_store.TOTAL}, "done"),
    ):
        assert word in decide(replace(head, **change), [], 0, ALWAYS).reason


def test_a_late_tick_gets_only_the_rest_of_its_night(head):
    assert decide(head, [], 3 * HOUR, NIGHT) == Go(5 * HOUR)
    assert decide(head, [], -5, NIGHT) == Go(8 * HOUR)
    assert "its time is up" in decide(head, [], 8 * HOUR, NIGHT).reason
    assert decide(head, [], 100 * HOUR, ALWAYS) == Go(None)


def test_only_an_old_scheduled_run_is_relieved_and_only_once(head):
    old, young, by_hand = Holder(1, 6 * HOUR, True), Holder(2, 5 * HOUR, True), Holder(3, 99 * HOUR, False)
    assert decide(head, [old], 0, ALWAYS) == Go(None, take_over=True)
    for holders in ([young], [by_hand], [old, replace(old, pid=4)]):
        assert "is running" in decide(head, holders, 0, ALWAYS).reason


def test_a_night_is_measured_in_hours_when_the_clocks_change():
    nights = timetable(None, "0 22 * * *", "Europe/Berlin")
    began = datetime(2026, 3, 28, 21, tzinfo=UTC)
    assert open_since(nights, datetime(2026, 3, 29, 4, 59, tzinfo=UTC), 8 * HOUR) == began
    assert open_since(nights, datetime(2026, 3, 29, 5, 1, tzinfo=UTC), 8 * HOUR) is None
    assert open_since(nights, datetime(2026, 3, 29, 20, 1, tzinfo=UTC), 8 * HOUR).hour == 20
    assert open_since(nights, datetime(2026, 3, 28, 21, 1, tzinfo=UTC), None) is None


def test_the_latest_of_many_ticks_is_the_open_one():
    now = datetime(2026, 3, 3, 12, 0, 30, tzinfo=UTC)
    assert open_since(timetable(None, "* * * * MON", "UTC"), now, 9000 * HOUR) == datetime(
        2026, 3, 2, 23, 59, tzinfo=UTC
    )
    hourly = timetable("1h", None, None)
    for minutes in (0, 0.001, 59.999, 60, 150):
        since = open_since(hourly, hourly.anchor_date + timedelta(minutes=minutes), None)
        assert since == hourly.anchor_date + timedelta(hours=minutes // 60)


@pytest.mark.parametrize(
    ("cron", "days"),
    [
        ("0 0 * * SAT-SUN", [7, 8, 14]),
        ("0 0 * * 6-7", [7, 8, 14]),
        ("0 0 * * 0-7", [2, 3, 4]),
        ("0 0 * * L5", [27, 24, 29]),
        ("0 0 * * 5#2", [13, 10, 8]),
        ("0 0 30-L * *", [30, 31, 30]),
        ("0 22-1 5/10 * *", [5, 5, 5]),
    ],
)
def test_a_cron_line_gives_the_days_of_the_calendar(cron, days):
    monday = datetime(2026, 3, 2, tzinfo=UTC)
    assert [tick.day for tick in next_ticks(timetable(None, cron, "UTC"), monday, 3)] == days


@pytest.mark.parametrize(
    "cron",
    [
        *(
            f"0 {hours} * * *"
            for hours in ("23-23", "1,5-05", "23/2", "23-5/2", "R", "r(1-5)", "H/2", "24", "*/0")
        ),
        *(f"0 0 * * {weekdays}" for weekdays in ("5L", "sun-7", "MON-1", "6/2", "7-7", "5-5#2")),
        *("59/5 * * * *", "0 0 31-L * *", "0 0 1 jan-1 *", "0 0 30 2 *", "0 0 * * * 5", "@daily", ""),
    ],
)
def test_a_cron_line_that_prefect_cannot_read_or_would_misread_is_refused(cron):
    with pytest.raises(BadInput, match="--cron"):
        timetable(None, cron, "UTC")


def test_help_and_completion_offer_only_what_is_taken(slicewise):
    assert "--for" in (text := slicewise("schedule", "--help")[1]) and "--accept-code" not in text
    assert "--install-completion" in slicewise("--help")[1]
    assert "--cron" in app.generate_completion(shell="bash")


def test_a_log_keeps_its_latest_lines_within_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "LOG_BYTES", 1000)
    with streams.RotatingLog(tmp_path / "log") as log:
        for number in range(2000):
            print(f"{number}% \x1b", file=log)
    sizes = [file.stat().st_size for file in tmp_path.iterdir()]
    assert len(sizes) == 4 and max(sizes) <= 1000
    assert (tmp_path / "log").read_text().endswith("1998% \\x1b\n1999% \\x1b\n")


@pytest.mark.parametrize(
    ("host", "port", "configured", "expected"),
    [
        (None, None, None, Binding("127.0.0.1", 4200)),
        (None, None, "http://127.0.0.1:4200/api", None),
        (None, None, OURS, Binding("127.0.0.1", 4300)),
        ("::1", 4400, OURS, Binding("::1", 4400)),
    ],
)
def test_serve_starts_a_server_unless_another_is_configured(host, port, configured, expected):
    assert own_binding(host, port, configured, OURS, has_password=False) == expected


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "lab-1"])
def test_beyond_loopback_a_password_is_required(host):
    with pytest.raises(BadInput, match="PREFECT_SERVER_API_AUTH_STRING"):
        own_binding(host, None, None, None, has_password=False)
    assert own_binding(host, None, None, None, has_password=True) == Binding(host, 4200)


def test_a_deployment_refuses_each_kind_of_relative_path(store):
    for what, request in {
        "store s.zarr": Request("collatz", "s.zarr"),
        "workload mine.py:other": Request("mine.py:other", store),
        "input table t.npy": Request("/code/mine.py", store, inputs={"table": "t.npy"}),
    }.items():
        with pytest.raises(BadInput, match=f"The {what} is a relative path"):
            check_absolute(request)
    check_absolute(Request("collatz", "s3://lab/b.zarr", inputs={"u": "s3://lab/a.zarr/state/u"}))
    check_absolute(Request("package.python:workload", "s3://bucket/s.zarr"))


@pytest.mark.skipif(os.name != "posix", reason="the quotes are a POSIX shell's")
def test_the_commands_to_paste_are_quoted(slicewise, tmp_path):
    plan = make_plan(Request("collatz", tmp_path / "a $(b).zarr", {"stop": 10}))
    plan.create_store(plan.first_head())
    assert slicewise("pause", "a $(b).zarr")[2].endswith("slicewise resume 'a $(b).zarr'\n")
    assert list_command("queue", "campaign/a b") == "slicewise queue --list --deployment 'campaign/a b'"


def test_a_deployment_refuses_an_integer_that_a_browser_may_have_rounded(store):
    # What JavaScript's JSON.stringify gives for 2^53 + 1, 10^16 + 1 and 2^64 - 59.
    for rounded in (9007199254740992, -10000000000000000, [1, 18446744073709552000]):
        with pytest.raises(BadInput, match="as a string"):
            check_unrounded(Request("collatz", store, {"stop": rounded}))
    check_unrounded(Request("collatz", store, {"a": 2**53 - 1, "b": 2**64 - 59, "c": "1e16", "d": 10**400}))


def test_a_summary_says_why_its_figures_may_be_wrong(head):
    text = summary_of(replace(head, findings=(Finding("race", "Two indices write u[3]."),)))
    assert text.index("may be wrong") < text.index("Two indices write u[3].") < text.index("Totals")


def test_a_summary_stays_text_in_its_artifact(head):
    lines = summary_of(replace(head, summary={"a\n# b": "c\n[d](e)"})).splitlines()
    assert [line for line in lines if line and not line.startswith("    ")] == [
        f"### {heading}" for heading in ("Campaign", "Summary", "Totals")
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--every 10", "with its unit"),
        ("--every 1h --cron x", "Choose --every"),
        ("--cron 22:00", "Write the minute, hour"),
        ("--cron x --timezone Europe/Berlim", "Did you mean Europe/Berlin?"),
    ],
)
def test_a_bad_timetable_is_refused_before_a_server_is_needed(slicewise, store, arguments, message):
    status, _, said = slicewise("schedule", created(store, {"stop": 9}), *arguments.split())
    assert status == 2 and message in said
