"""How a campaign is run. No option changes its results."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from datetime import timedelta
from inspect import Parameter, getdoc, signature
from typing import Any, Self, TypeVar

from ..kernels.errors import suggest
from .errors import BadInput

Duration = str | float | timedelta
F = TypeVar("F")

_UNITS = {
    name: size
    for names, size in (
        ("us µs", 1e-6),
        ("ms", 1e-3),
        ("s sec", 1),
        ("m min mins", 60),
        ("h hr hrs hour hours", 3600),
        ("d days", 86400),
    )
    for name in names.split()
}
_TERM = re.compile(rf"(\d+\.?\d*|\.\d+)({'|'.join(sorted(_UNITS, key=len, reverse=True))})")
YEAR = 365 * 86400


def _option(default: Any, help: str, flag: str = "", is_limit: bool = False) -> Any:
    """A limit can also be changed while the campaign runs."""
    return field(default=default, metadata={"help": help, "flag": flag, "is_limit": is_limit})


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options as they are typed. The flow and the command line both take them from here."""

    device: Sequence[str] | str = _option(("auto",), "auto, cpu or cuda:N. It may be given several times.")
    launch: Duration | None = _option(
        None,
        "The budget of one launch. By default auto: 5ms where a GPU has a display or a watchdog, else 100ms.",
        is_limit=True,
    )
    slice: Duration = _option("60s", "The time between checkpoints.")
    duration: Duration | None = _option(
        None, "Checkpoint and stop after this long, such as 8h.", flag="--for"
    )
    audit: str | float = _option("0%", "Compute this share of the work twice, such as 1%, and compare.")
    hang_after: Duration = _option("20s", "Take a launch that has not ended after this long to be hung.")
    accept_code: bool = _option(
        False, "Go on although the workload's code has changed, and record that it did."
    )
    share: str | float | None = _option(
        None,
        "The most of the time that the campaign holds a device, such as 50%. By default 100%.",
        is_limit=True,
    )
    sms: str | int | None = _option(
        None, "Keep to this many multiprocessors of a GPU, or cores of a CPU. By default all.", is_limit=True
    )
    max_temperature: str | float | None = _option(
        None, "Lower the share to keep a GPU below so many degrees Celsius. By default none.", is_limit=True
    )
    give_way: bool | None = _option(
        None, "Rest while another process computes on the same GPU.", is_limit=True
    )
    allow_sleep: bool = _option(False, "Let the machine go to sleep while the campaign has work.")


OPTIONS = fields(Options)
LIMITS = tuple(option for option in OPTIONS if option.metadata["is_limit"])


def options_of(given: Mapping[str, Any]) -> Options:
    known = [option.name for option in OPTIONS]
    if unknown := given.keys() - known:
        raise BadInput(f"There is no option {min(unknown)}. {suggest(min(unknown), known)}")
    return Options(**given)


def storable(given: Mapping[str, Any]) -> dict[str, Any]:
    """Options in a form that Prefect can keep as JSON."""
    return {name: one.total_seconds() if isinstance(one, timedelta) else one for name, one in given.items()}


def taking(options: Sequence[Field[Any]]) -> Callable[[F], F]:
    """Declare that a function's `**` arguments are these options, for its help and for Prefect's forms."""

    def declare(function: Any) -> Any:
        own = signature(function)
        named = [one for one in own.parameters.values() if one.kind is one.POSITIONAL_OR_KEYWORD]
        named += [
            Parameter(one.name, Parameter.KEYWORD_ONLY, default=one.default, annotation=one.type)
            for one in options
        ]
        function.__signature__ = own.replace(parameters=named)
        function.__doc__ = "\n    ".join(
            [getdoc(function) or "", *(f"{o.name}: {o.metadata['help']}" for o in options)]
        )
        return function

    return declare


@dataclass(frozen=True)
class Settings:
    """The options, checked. Times are in seconds."""

    devices: tuple[str, ...]
    limits: dict[str, Any]  # Only those that were given, since the store may hold the others.
    slice: float
    duration: float | None
    audit: float
    hang_after: float
    allow_sleep: bool = False

    @classmethod
    def of(cls, options: Options) -> Self:
        listed = [options.device] if isinstance(options.device, str) else options.device
        names = [name.strip().lower() for entry in listed for name in entry.split(",")]
        _check_device_names(names)
        return cls(
            devices=tuple(dict.fromkeys(names)) or ("auto",),
            limits=_limits(options),
            slice=seconds("--slice", options.slice, 0.01, 86400),
            duration=None if options.duration is None else seconds("--for", options.duration, 0.01, YEAR),
            audit=share("--audit", options.audit),
            hang_after=seconds("--hang-after", options.hang_after, 1, YEAR),
            allow_sleep=bool(options.allow_sleep),
        )


def _check_device_names(names: Sequence[str]) -> None:
    for name in names:
        if name not in ("auto", "cpu") and not (name.startswith("cuda:") and name[5:].isdigit()):
            hint = (
                "Did you mean cuda:0?" if name in ("gpu", "0") else suggest(name, ["auto", "cpu", "cuda:0"])
            )
            raise BadInput(f"There is no device {name}. {hint}")


def _limits(options: Options) -> dict[str, Any]:
    """The fields of `ResourceLimits` that are given. A word such as auto gives one as its default."""
    part, launch, sms, max_temperature = options.share, options.launch, options.sms, options.max_temperature
    asked: dict[str, Any] = {} if options.give_way is None else {"give_way": bool(options.give_way)}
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
