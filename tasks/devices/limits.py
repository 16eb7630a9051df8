"""How politely a campaign shares its devices: what was asked for, when it began and since, and what follows."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...storage.schema.head import Head
from ...storage.store import Store
from ..errors import BadInput
from ..options import Duration, manners_asked

SHARED_LAUNCH = 0.01  # With longer launches, rests would be felt as stutter.

LEAST_SHARE = 0.02
COOLING_GAIN, FASTEST_CHANGE = 0.01, 0.05  # of the whole share in a second: for each degree, and at most

LISTENING_SECONDS = 1.5  # NVML's utilisation covers up to the last second.
TRUSTING_SECONDS = 20.0
BUSY = 0.1


@dataclass(frozen=True)
class Manners:
    launch: float | None = None
    share: float = 1.0
    sms: int | None = None
    max_temperature: float | None = None
    give_way: bool = False

    @property
    def longest_launch(self) -> float | None:
        return SHARED_LAUNCH if self.share < 1 or self.max_temperature or self.give_way else None


def in_force(head: Head | None, asked: Mapping[str, Any], since: int) -> Manners:
    """A run's own options override the stored settings, and any setting after number `since` overrides both."""
    stored = head.settings if head else {}
    later = {name: value for name, (number, value) in stored.items() if number > since}
    return Manners(**{name: value for name, (_, value) in stored.items()} | dict(asked) | later)


def last_setting(head: Head | None) -> int:
    return max((number for number, _ in head.settings.values()), default=0) if head else 0


def adjust(
    store: str | os.PathLike[str],
    *,
    share: str | float | None = None,
    launch: Duration | None = None,
    sms: str | int | None = None,
    max_temperature: str | float | None = None,
    give_way: bool | None = None,
) -> None:
    """Change how a campaign shares its devices, within two seconds if it is running, and for each later run."""
    if not (asked := manners_asked(share, launch, sms, max_temperature, give_way)):
        raise BadInput("Give something to set: --share, --launch, --sms, --max-temperature or --give-way.")
    opened = Store(store).require()
    opened.check_writable()

    def with_settings(head: Head) -> Head:
        numbered = {name: (last_setting(head) + 1, value) for name, value in asked.items()}
        return replace(head, settings=head.settings | numbered)

    opened.update(with_settings)
    opened.publish()


def cooled(share: float, temperature: float, ceiling: float, seconds: float) -> float:
    """The share a moment later. It settles where the GPU stays a degree below the ceiling."""
    change = max(-FASTEST_CHANGE, min(FASTEST_CHANGE, COOLING_GAIN * (ceiling - 1 - temperature)))
    return max(LEAST_SHARE, min(1.0, share + change * seconds))


@dataclass(frozen=True)
class Yielding:
    """Whether to rest for another process. NVML lists those that merely hold a context, such as an idle notebook.

    So when there is one, rest and listen: if the GPU stays busy it is computing, and if not, it is trusted a while.
    """

    resting_since: float | None = None
    trusted: int = 0  # So many other processes were idle,
    until: float = 0.0  # and are taken to be so until then.

    def after(self, now: float, others: int, utilisation: float) -> "Yielding":
        if not others or (self.resting_since is None and others <= self.trusted and now < self.until):
            return replace(self, resting_since=None, trusted=min(self.trusted, others))
        if self.resting_since is None:
            return Yielding(now)
        if now - self.resting_since >= LISTENING_SECONDS and utilisation < BUSY:
            return Yielding(None, others, now + TRUSTING_SECONDS)
        return self
