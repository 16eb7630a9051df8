"""Campaigns as Prefect flows, deployments, schedules and queues."""

from ..tasks.devices.limits import adjust
from ..tasks.errors import BadInput, CampaignFailed
from ..tasks.loop import slice_task as _  # noqa: F401  # First: it turns Prefect's analytics off.
from .campaign_flow import campaign
from .queueing.api import list_queue, queue, unqueue
from .schedules import schedule, unschedule
from .server import prefect_server
from .service.serving import serve

__all__ = [
    "BadInput",
    "CampaignFailed",
    "adjust",
    "campaign",
    "list_queue",
    "prefect_server",
    "queue",
    "schedule",
    "serve",
    "unqueue",
    "unschedule",
]
