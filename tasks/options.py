"""How a campaign is run. No option changes its results."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

from .errors import BadInput

Duration = str | float | timedelta

_UNITS = {
    "us": 1e-6,
    "µs": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "sec": 1,
    "m": 60,
    "min": 60,
    "h": 3600,
    "hr": 3600,
    "hrs": 3600,
    "mins": 60,
    "hour": 3600,
    "hours": 3600,
    "days": 86400,
    "d": 86400,
}
_TERM = re.compile(rf"(\d+\.?\d*|\.\d+)({'|'.join(sorted(_UNITS, key=len, reverse=True))})")
YEAR = 365 * 86400


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options as they are typed. The command line and the flow both take them from here.

    Parameters
    ----------
    device
        auto, cpu or cuda:N. Repeat it to use several.
    launch
        The budget of one launch. By default 5ms where a GPU has a display or a watchdog, else 100ms.
    share
        The most of the time that the campaign holds a device, such as 50%. By default, all of it.
    sms
        Keep to this many multiprocessors of a GPU, or cores of a CPU. By default, all.
    max_temperature
        Lower the share as far as it takes to keep a GPU below so many degrees Celsius. By default, none.
    give_way
        Rest while another process computes on the same GPU.
    slice
        The time between checkpoints.
    duration
        Checkpoint and stop after this long, such as 8h.
    audit
        Compute this share of the work twice, such as 1%, and compare before committing it.
    hang_after
        Take a launch that has not ended after this long to be hung.
    accept_code
        Go on although the workload's code has changed, and record that it did.
    """

    device: Sequence[str] | str = ("auto",)
    launch: Duration | None = None
    share: str | float | None = None
    sms: str | int | None = None
    max_temperature: str | float | None = None
    give_way: bool | None = None
    slice: Duration = "60s"
    duration: Duration | None = None
    audit: str | float = "0%"
    hang_after: Duration = "20s"
    accept_code: bool = False


@dataclass(frozen=True)
class Settings:
    """The options, checked. Times are in seconds."""

    devices: tuple[str, ...]
    manners: dict[str, Any]  # Only those that were given, since the store may hold the others.
    slice: float
    duration: float | None
    audit: float
    hang_after: float

    @classmethod
    def of(cls, options: Options) -> Self:
        listed = [options.device] if isinstance(options.device, str) else options.device
        names = [name.strip().lower() for entry in listed for name in entry.split(",")]
        return cls(
            devices=tuple(dict.fromkeys(names)) or ("auto",),
            manners=manners_asked(
                options.share, options.launch, options.sms, options.max_temperature, options.give_way
            ),
            slice=seconds("--slice", options.slice, 0.01, 86400),
            duration=None if options.duration is None else seconds("--for", options.duration, 0.01, YEAR),
            audit=share("--audit", options.audit),
            hang_after=seconds("--hang-after", options.hang_after, 1, YEAR),
        )


def manners_asked(
    part: str | float | None,
    launch: Duration | None,
    sms: str | int | None,
    max_temperature: str | float | None,
    give_way: bool | None,
) -> dict[str, Any]:
    """The fields of `Manners` that are given. A word such as auto gives one as its default."""
    asked: dict[str, Any] = {} if give_way is None else {"give_way": bool(give_way)}
    if part is not None:
        asked["share"] = share("--share", part)
        if asked["share"] < 0.01:
            raise BadInput(f"--share {part}: the least is 1%. To stop for a while, use `slicewise pause`.")
    if launch is not None:
        # Stopping takes two launches, and a display's watchdog allows two seconds.
        asked["launch"] = None if _is(launch, "auto") else seconds("--launch", launch, 1e-4, 1)
    if sms is not None:
        if not (_is(sms, "all") or re.fullmatch(r"\s*0*[1-9]\d{0,5}\s*", str(sms))):
            raise BadInput(f"--sms {sms}: write a count of multiprocessors, like 16, or all.")
        asked["sms"] = None if _is(sms, "all") else int(sms)
    if max_temperature is not None:
        degrees = re.fullmatch(r"\s*(\d+\.?\d*)\s*°?\s*[cC]?\s*", str(max_temperature))
        if not (_is(max_temperature, "none") or (degrees and 30 <= float(degrees[1]) <= 105)):
            raise BadInput(
                f"--max-temperature {max_temperature}: write degrees Celsius, from 30 to 105, or none."
            )
        asked["max_temperature"] = float(degrees[1]) if degrees else None
    return asked


def _is(given: object, word: str) -> bool:
    return str(given).strip().lower() == word


def seconds(flag: str, given: Duration, least: float, most: float) -> float:
    """A number is seconds, but text must name its unit: a bare 5 could be 5ms or 5s."""
    if isinstance(given, str):
        text = "".join(given.split()).lower()
        if not text or _TERM.sub("", text):
            raise BadInput(f"{flag} {given}: write a time with its unit, like 5ms, 60s, 10m, 8h or 1h30m.")
        value = sum(float(number) * _UNITS[unit] for number, unit in _TERM.findall(text))
    else:
        value = given.total_seconds() if isinstance(given, timedelta) else float(given)
    if not least <= round(value, 9) <= most:
        raise BadInput(f"{flag} {given}: it must be from {span_text(least)} to {span_text(most)}.")
    return value


def share(flag: str, given: str | float) -> float:
    if isinstance(given, str):
        percent = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*%\s*|0", given)
        if not percent:
            raise BadInput(f"{flag} {given}: write a share with its percent sign, like 50%.")
        given = float(percent[1] or 0) / 100
    if not 0 <= given <= 1:
        raise BadInput(f"{flag} must be from 0% to 100%, not {100 * given:g}%.")
    return given


def span_text(value: float) -> str:
    """A time for people, to about three figures."""
    if value < 1:
        return f"{value * 1000:.3g} ms"
    if value < 60:
        return f"{value:.3g} s"
    for large, large_name, small, small_name in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "min"),
        (60, "min", 1, "s"),
    ):
        if value >= large:
            whole, rest = divmod(int(value), large)
            return f"{whole:,} {large_name}" + (f" {rest // small} {small_name}" if rest >= small else "")
    return "an unknown time"
