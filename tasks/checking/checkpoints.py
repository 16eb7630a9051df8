"""Looks for races in the checkpoints of a running simulation, while the device computes the next slice."""

from ...kernels.faults import CodeFault
from ...storage.schema.head import Head
from .. import policy
from ..planning.plan import Plan
from .checks import Sampler
from .messages import ShortCheck


def stops(plan: Plan) -> set[int]:
    """The steps before which a slice must end, so that they can be sampled in their real state."""
    return set() if plan.request.is_replay else plan.bound.last_runs()


def is_due(plan: Plan, head: Head) -> bool:
    if not (steps := stops(plan)) or not head.lane_progress.saves:
        return False
    is_at_stop = head.lane_progress.saves[0].step in steps and not head.midsteps
    return is_at_stop or bool(head.reason) or policy.is_checked(head.checkpoints)


def faults_at(plan: Plan, head: Head, slice_seconds: float) -> list[CodeFault]:
    seconds = policy.check_seconds(head.checkpoints, slice_seconds)
    saved = head.lane_progress.saves[0]
    order = ShortCheck(plan.recipe(), seconds, str(plan.store.path), saved, bool(head.reason))
    return Sampler(order).faults()
