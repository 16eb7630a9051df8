"""Mends what `verify` finds, computing damaged records again."""

import threading
from collections.abc import Iterator

from ..storage import Damaged, claims, verify
from ..storage.head import Span
from ..storage.store import Store
from ..storage.table import Block
from . import devices
from .errors import CampaignFailed, Fault
from .messages import Job
from .options import Settings
from .plan import Request, make_plan
from .policy import launch_budget, next_slice
from .supervisor import Worker


def repair(request: Request, found: list[Damaged]) -> list[Damaged]:
    """Returns the damage that is left. The workload is loaded only if records must be computed."""
    store = Store(request.store)
    store.check_writable()
    if running := claims.running(store.read(), store.path):
        raise claims.busy(running[0], "Stop that process before repairing the store.")
    damaged = {damage.key for damage in found}
    head = store.read()
    workers: list[Worker] = []

    def recompute(span: Span) -> Iterator[Block]:
        settings = Settings.of(request.options)
        if not workers:
            plan = make_plan(request)
            on_cpu = all(kind.startswith("cpu") for kind in head.kinds) and settings.devices == ("auto",)
            device = devices.cpu() if on_cpu else devices.choose(settings.devices, devices.take_survey())[0]
            workers.append(Worker(plan, device.id, settings.hang_after, threading.Event()))
        start, seconds = span.start, 0.1
        while start < span.stop:
            done = (
                workers[0]
                .run(Job(range(start, span.stop), seconds, launch_budget(settings.launch, True, None)))
                .slice
            )
            yield from done.records
            start, seconds = done.span.stop, next_slice(seconds, 10)

    try:
        verify.mend(store, damaged, recompute)
    except Damaged:
        pass  # An input is lost too, so nothing can be computed. Both are reported below.
    except Fault as fault:
        raise CampaignFailed(f"The records could not be computed again: {fault}.") from None
    finally:
        for worker in workers:
            worker.close()
    left = verify.find_damage(store)
    if mended := sorted(damaged - {damage.key for damage in left}):
        store.update(lambda head: head.noting("repair", f"Repaired {', '.join(mended)}."))
        store.publish()
    return left
