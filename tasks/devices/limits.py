"""The limits on a campaign's use of its devices: those given to a run, and those stored by `slicewise set`."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...storage.schema.head import Head
from ...storage.store import Store
from ..errors import BadInput
from ..options import LIMITS, Options, Settings, taking

SHARED_LAUNCH = 0.01  # With longer launches, rests would be felt as stutter.


@dataclass(frozen=True)
class ResourceLimits:
    """The names of the fields are stored, in a head's `settings`."""

    launch: float | None = None
    share: float = 1.0
    sms: int | None = None
    max_temperature: float | None = None
    give_way: bool = False

    @property
    def longest_launch(self) -> float | None:
        return SHARED_LAUNCH if self.share < 1 or self.max_temperature or self.give_way else None


def in_force(head: Head | None, asked: Mapping[str, Any], since: int) -> ResourceLimits:
    """A run's own options override the stored settings, and any setting after number `since` overrides both."""
    stored = head.settings if head else {}
    later = {name: value for name, (number, value) in stored.items() if number > since}
    return ResourceLimits(**{name: value for name, (_, value) in stored.items()} | dict(asked) | later)


def last_setting(head: Head | None) -> int:
    return max((number for number, _ in head.settings.values()), default=0) if head else 0


@taking(LIMITS)
def adjust(store: str | os.PathLike[str], **limits: Any) -> None:
    """Change how a campaign shares its devices, within two seconds if it is running, and for each later run.

    Args:
        store: The campaign.
    """
    inspect.signature(adjust).bind(store, **limits)
    if not (asked := Settings.of(Options(**limits)).limits):
        raise BadInput("Give something to set: --share, --launch, --sms, --max-temperature or --give-way.")
    opened = Store(store).require()
    opened.check_writable()

    def with_settings(head: Head) -> Head:
        numbered = {name: (last_setting(head) + 1, value) for name, value in asked.items()}
        return replace(head, settings=head.settings | numbered)

    opened.update(with_settings)
    opened.publish()
