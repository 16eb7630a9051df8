"""When a schedule's ticks fall."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Self
from zoneinfo import ZoneInfo, available_timezones

import tzlocal
from cronsim import CronSim, CronSimError

from ...kernels.errors import suggest
from ..errors import BadInput
from ..options import YEAR, Duration, seconds, span_text

EVERY = 600.0


@dataclass(frozen=True, kw_only=True)
class Timetable:
    """By `cron` if there is one, else `every` so many seconds from `anchor`."""

    every: float = EVERY
    anchor: datetime = field(default_factory=lambda: datetime.now(UTC))
    cron: str = ""
    timezone: str = "UTC"

    @classmethod
    def of(cls, every: Duration | None, cron: str | None, timezone: str | None) -> Self:
        if cron is None:
            if timezone:
                raise BadInput("--timezone goes with --cron. An interval is the same everywhere.")
            return cls(every=EVERY if every is None else seconds("--every", every, 1, YEAR))
        if every is not None:
            raise BadInput("Choose --every, for an interval, or --cron, for times of day.")
        timezone = timezone or tzlocal.get_localzone_name() or "UTC"
        if timezone not in (zones := available_timezones()):
            hint = suggest(timezone, zones)
            hint = hint if hint.startswith("Did") else "Name one such as Europe/Berlin."
            raise BadInput(f"There is no time zone {timezone}. {hint}")
        try:
            if len(cron.split()) != 5:
                raise CronSimError("Wrong number of fields")
            next(CronSim(cron, datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            raise BadInput(
                f'--cron "{cron}": {str(error).lower() or "that time never comes"}. Write the minute, hour, day, '
                'month and weekday, in quotes, like "0 22 * * *".'
            ) from None
        return cls(cron=" ".join(cron.split()), timezone=timezone)

    def open_since(self, now: datetime, duration: float | None) -> datetime | None:
        """The tick under which a campaign should be running now, if any."""
        if self.cron:
            if duration is None:  # Such a tick says when to start, and has no window.
                return None
            last = next(CronSim(self.cron, now.astimezone(ZoneInfo(self.timezone)), reverse=True)).astimezone(
                UTC
            )
        else:
            last = now - timedelta(seconds=(now.timestamp() - self.anchor.timestamp()) % self.every)
        return last if duration is None or (now - last).total_seconds() < duration else None

    def __str__(self) -> str:
        return f'at "{self.cron}" in {self.timezone}' if self.cron else f"every {span_text(self.every)}"
