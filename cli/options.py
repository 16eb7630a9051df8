"""The options of a run as flags, made from their one declaration in `tasks/options.py`."""

from collections.abc import Sequence
from dataclasses import Field, dataclass, make_dataclass
from typing import Annotated, Any

from cyclopts import Parameter

from ..tasks.options import LIMITS, OPTIONS


def _flags(options: Sequence[Field[Any]], has_defaults: bool = True) -> Any:
    """Without defaults, a flag that is not given is None."""
    flags = [_flag(option, has_defaults) for option in options]
    return make_dataclass("Flags", flags, frozen=True, kw_only=True)


def _flag(option: Field[Any], has_default: bool) -> tuple[str, Any, Any]:
    """On a command line, whatever is not a switch is text."""
    text = Sequence[str] if isinstance(option.default, tuple) else str if option.default else str | None
    flag = option.metadata["flag"] or f"--{option.name.replace('_', '-')}"
    negative = (
        f"--no-{flag[2:]}" if option.type == bool | None or (option.type is bool and not has_default) else ()
    )
    described = Parameter(name=flag, help=option.metadata["help"], negative=negative)
    kind: Any = option.type if option.type in (bool, bool | None) else text
    if has_default:
        return option.name, Annotated[kind, described], option.default
    return option.name, Annotated[kind | None, described], None


@Parameter(name="*")
@dataclass(frozen=True)
class RunFlags(_flags(OPTIONS)): ...


@Parameter(name="*")
@dataclass(frozen=True)
class LimitFlags(_flags(LIMITS)): ...


@Parameter(name="*")
@dataclass(frozen=True)
class QueueFlags(_flags([one for one in OPTIONS if one.name not in ("duration", "accept_code")], False)): ...


@Parameter(name="*")
@dataclass(frozen=True)
class ScheduleFlags(_flags([one for one in OPTIONS if one.name != "accept_code"])): ...


NO_RUN_FLAGS, NO_LIMIT_FLAGS = RunFlags(), LimitFlags()
NO_QUEUE_FLAGS, NO_SCHEDULE_FLAGS = QueueFlags(), ScheduleFlags()
