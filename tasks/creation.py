"""Makes a campaign's store, or amends it, with every check that a run makes and no computing."""

import logging
from contextlib import closing
from dataclasses import replace

from ..storage.commit.base import Change
from ..storage.schema import claims
from ..storage.schema.entries import CREATED
from ..storage.schema.head import Head
from .checking.checks import start_check, with_short_findings
from .devices.discovery import cpu
from .planning.plan import Plan, Request, make_plan
from .workers.precompiling import precompile

log = logging.getLogger("slicewise")


def create_campaign(request: Request) -> None:
    """One that exists as asked is left as it is, so a script that creates many can be run again."""
    plan = make_plan(request, will_write=True)
    store = plan.store
    for doubt in plan.doubts:
        log.warning("Warning: %s", doubt)
    if not store.exists():
        head = with_checks(plan)(plan.first_head())
        plan.create_store(head.noting(CREATED, "Nothing was computed yet."))
    if plan.changes(store.read()):
        precompile(plan, cpu())
        store.update(lambda head: _amended(plan, head))
        store.publish()
    plan.complete_store(store.read())


def with_checks(plan: Plan) -> Change:
    """Raises unless a new campaign's workload compiles. Gives the change that puts any warnings in its history."""
    with closing(start_check(plan.recipe())) as check:
        precompile(plan, cpu())  # Both back ends take the same code.
        with_findings = with_short_findings(check)
    return lambda head: with_findings(plan.with_doubts(head))


def _amended(plan: Plan, head: Head) -> Head:
    if running := claims.running(head, plan.store.path):
        raise claims.busy(running[0], "Stop that process before changing the campaign.")
    return replace(plan.with_doubts(plan.amended(head)), paused=head.paused)
