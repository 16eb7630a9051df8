"""When a schedule's ticks fall. Only the code that makes them, which is Prefect's, reads a cron line."""

import re
from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from zoneinfo import available_timezones

import tzlocal
from prefect.client.schemas.schedules import SCHEDULE_TYPES, CronSchedule, IntervalSchedule

from ..kernels.errors import suggest
from ..tasks.errors import BadInput
from ..tasks.options import YEAR, Duration, seconds, span_text
from .prefect_internals import cron_value, next_ticks

EVERY = 600.0
LAST_VALUES = ("59", "23", "31", "12", "6")  # Of each field of a cron line.
WHOLE_WEEK = "0-7"  # Both are Sunday.


def timetable(every: Duration | None, cron: str | None, timezone: str | None) -> SCHEDULE_TYPES:
    if cron is None:
        if timezone:
            raise BadInput("--timezone goes with --cron. An interval is the same everywhere.")
        interval = timedelta(seconds=EVERY if every is None else seconds("--every", every, 1, YEAR))
        return IntervalSchedule(interval=interval, anchor_date=datetime.now(UTC), timezone="UTC")
    if every is not None:
        raise BadInput("Choose --every, for an interval, or --cron, for times of day.")
    timezone = timezone or tzlocal.get_localzone_name() or "UTC"
    if timezone not in (zones := available_timezones()):
        hint = suggest(timezone, zones)
        hint = hint if hint.startswith("Did") else "Name one such as Europe/Berlin."
        raise BadInput(f"There is no time zone {timezone}. {hint}")
    fields = cron.split()
    try:
        if len(fields) != len(LAST_VALUES):
            raise ValueError
        schedule = CronSchedule(cron=" ".join(fields), timezone=timezone)
    except ValueError:
        raise BadInput(
            f'--cron "{cron}": Prefect cannot read that. Write the minute, hour, day, month and weekday, in quotes, '
            'like "0 22 * * *".'
        ) from None
    for number, field in enumerate(fields):
        for term in field.split(","):
            if _is_misread(term, number):
                raise BadInput(
                    f'--cron "{cron}": Prefect would misread {term}. List its values, like 23 or 23,1,3.'
                )
    if not next_ticks(schedule, datetime.now(UTC), 1):
        raise BadInput(f'--cron "{cron}": that time never comes.')
    return schedule


def open_since(schedule: SCHEDULE_TYPES, now: datetime, duration: float | None) -> datetime | None:
    """The tick under which a campaign should be running now, if any."""
    if duration is None:
        if not isinstance(schedule, IntervalSchedule):  # Such a tick says when to start, and has no window.
            return None
        duration = schedule.interval.total_seconds() + 1

    def passed_tick(ago: int) -> datetime | None:
        ticks = next_ticks(schedule, now - timedelta(seconds=ago), 1)
        return next((tick.astimezone(UTC) for tick in ticks if tick <= now), None)

    # Prefect only looks forward, so this searches for the latest start from which it finds one.
    ago = bisect_left(range(int(duration)), True, key=lambda ago: bool(passed_tick(ago)))
    return passed_tick(ago) if ago < int(duration) else None


def described(schedule: SCHEDULE_TYPES) -> str:
    match schedule:
        case CronSchedule(cron=cron, timezone=timezone):
            return f'at "{cron}" in {timezone or "UTC"}'
        case IntervalSchedule(interval=interval):
            return f"every {span_text(interval.total_seconds())}"
    return str(schedule)


def _is_misread(term: str, field: int) -> bool:
    """To Prefect, 23-23 and 23/2 are all day long, 23-5/2 has 2 in place of 1, and R is drawn anew at each reading."""
    if term[0] in "hHrR":
        return True
    found = re.fullmatch(r"(\w+)(?:-(\w+))?(/\d+)?(?:#\d)?", term)
    if not found or not (found[2] or found[3]) or term.startswith(WHOLE_WEEK):
        return False
    low, high = (cron_value(end, field) for end in (found[1], found[2] or LAST_VALUES[field]))
    high = int(LAST_VALUES[field]) if high == "l" else high
    return low in (high, "l") or bool(found[3] and low > high)
