"""A command that is given several stores, or folders of them. One bad store does not stop the rest."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from ..storage import Damaged, find_stores
from ..storage.store import Store
from ..tasks.errors import REFUSALS, CampaignFailed
from .output.formats import BAD_INPUT, FAILED, complain

T = TypeVar("T")


class GivenStores:
    def __init__(self, places: Sequence[str]) -> None:
        self.exit_status, self.is_several, found = 0, len(places) > 1, {}
        for place in places:
            with self._reported(place):
                for store in find_stores(place):
                    found.setdefault(Store(store).path, store)
        self.stores = list(found.values())
        self.is_several = self.is_several or self.stores != list(places)

    def map(self, action: Callable[[str], T]) -> dict[str, T]:
        """By store. One for which it fails is reported, and is left out from then on."""
        results = {}
        for store in self.stores:
            with self._reported(store):
                results[store] = action(store)
        self.stores = list(results)
        return results

    def label(self, store: str) -> str:
        """What a line about this store begins with."""
        return f"{store}: " if self.is_several else ""

    @contextmanager
    def _reported(self, store: str) -> Iterator[None]:
        try:
            yield
        except (*REFUSALS, CampaignFailed, Damaged, OSError) as error:
            if not self.is_several:
                raise
            is_named = store.replace("\\", "/").rstrip("/").rpartition("/")[2] in str(error)
            status = BAD_INPUT if isinstance(error, REFUSALS) else FAILED
            self.exit_status = max(
                self.exit_status, complain(error if is_named else f"{store}: {error}", status)
            )
