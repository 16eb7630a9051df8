"""Which campaign belongs on which device, as a pure function."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from .entries import QueueEntry


def place(
    entries: Iterable[QueueEntry],
    running: Mapping[str, str],
    devices_for: Callable[[QueueEntry], Sequence[str]],
    can_start: Callable[[QueueEntry], bool],
) -> dict[str, str]:
    """The device for each store that should have one. `running` gives those that have one now.

    A campaign keeps its device against any of the same priority. One of a higher priority takes an idle device if it
    may, and otherwise that of the lowest. `can_start` reads a store, so it is asked only while a device is left.
    """
    order = sorted(entries, key=lambda entry: (-entry.priority, entry.store not in running, entry.queued))
    rank_on = {running[entry.store]: rank for rank, entry in enumerate(order) if entry.store in running}
    placed: dict[str, str] = {}
    for entry in order:
        free = [device for device in devices_for(entry) if device not in placed.values()]
        if entry.store in running:
            if running[entry.store] in free:
                placed[entry.store] = running[entry.store]
        elif free and can_start(entry):
            placed[entry.store] = max(free, key=lambda device: rank_on.get(device, len(order)))
    return placed
