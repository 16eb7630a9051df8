"""Makes a campaign's store, or amends it, with every check that a run makes and no computing."""

from contextlib import closing
from dataclasses import replace

from ..kernels.faults import CodeFault
from ..storage.schema import claims
from ..storage.schema.entries import CREATED
from ..storage.schema.head import Head
from .checking import checks
from .devices.discovery import cpu
from .planning.plan import Plan, make_plan
from .planning.request import Request
from .workers.precompiling import precompile


def create_campaign(request: Request) -> None:
    """One that exists as asked is left as it is, so a script that creates many can be run again."""
    plan = make_plan(request, will_write=True)
    store = plan.store
    plan.refuse_known_faults(store.read() if store.exists() else None)
    if not store.exists():
        head = plan.admitting(faults_of(plan), None)(plan.first_head())
        plan.create_store(head.noting(CREATED, "Nothing was computed yet."))
    if plan.changes(head := store.read()):
        with_findings = plan.admitting(faults_of(plan), head)
        store.update(lambda head: with_findings(_amended(plan, head)))
        store.publish()
    plan.complete_store(store.read())


def faults_of(plan: Plan) -> list[CodeFault]:
    """Those that the compiler and the short check find. Raises unless the workload compiles."""
    with closing(checks.start_short_check(plan)) as sampler:
        return [*precompile(plan, cpu()), *sampler.faults()]  # Both back ends take the same code.


def _amended(plan: Plan, head: Head) -> Head:
    if running := claims.running(head, plan.store.path):
        raise claims.busy(running[0], "Stop that process before changing the campaign.")
    return replace(plan.amended(head), paused=head.paused)
