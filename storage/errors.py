"""What can go wrong with a store. An `OSError` is the one kind that is worth trying again."""

from collections.abc import Callable, Iterable
from typing import Any

from .commands import command


class StoreError(ValueError):
    """This store cannot be used as asked, and nothing in it was changed."""


class Busy(StoreError):
    """Another live process is in the way."""


class Replaced(StoreError):
    """The store no longer holds the campaign that this process began with."""


def moved_or_deleted(store: object) -> Replaced:
    return Replaced(
        f"The campaign is no longer at {store}. It was moved or deleted, or its disk is not mounted. "
        "Put it back, or resume it where it is now."
    )


class Damaged(Exception):
    """A file of the store is missing or corrupt."""

    def __init__(self, store: object, key: str, problem: str, remedy: str = "") -> None:
        advice = remedy or f"Run: {command('verify', store, '--repair')}"
        super().__init__(f"{store} is damaged: {key} {problem}. {advice}")
        self.store, self.key, self.problem, self.remedy = str(store), key, problem, remedy

    def __reduce__(self) -> tuple[type, tuple[str, ...]]:
        return Damaged, (self.store, self.key, self.problem, self.remedy)


def damage_among(items: Iterable[Any], check: Callable[[Any], object]) -> list[Damaged]:
    """What `check` raises for each."""
    found = []
    for item in items:
        try:
            check(item)
        except Damaged as damage:
            found.append(damage)
    return found


class Fenced(Exception):
    """The work is no longer this writer's. Drop it, and claim again."""
