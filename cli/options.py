"""The options of a run as flags, made from their one declaration in `tasks/options.py`."""

from collections.abc import Sequence
from dataclasses import Field, dataclass, make_dataclass
from typing import Annotated, Any

from cyclopts import Parameter

from ..tasks.options import LIMITS, OPTIONS


def _flags(options: Sequence[Field[Any]]) -> Any:
    return make_dataclass("Flags", [_flag(option) for option in options], frozen=True, kw_only=True)


def _flag(option: Field[Any]) -> tuple[str, Any, Any]:
    """On a command line, whatever is not a switch is text."""
    text = Sequence[str] if isinstance(option.default, tuple) else str if option.default else str | None
    flag = option.metadata["flag"] or f"--{option.name.replace('_', '-')}"
    negative = f"--no-{flag[2:]}" if option.type == bool | None else ()
    described = Parameter(name=flag, help=option.metadata["help"], negative=negative)
    return (
        option.name,
        Annotated[option.type if option.type in (bool, bool | None) else text, described],
        option.default,
    )


@Parameter(name="*")
@dataclass(frozen=True)
class RunFlags(_flags(OPTIONS)): ...


@Parameter(name="*")
@dataclass(frozen=True)
class LimitFlags(_flags(LIMITS)): ...


NO_RUN_FLAGS, NO_LIMIT_FLAGS = RunFlags(), LimitFlags()
