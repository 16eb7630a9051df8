"""Campaigns as Prefect flows, deployments and schedules."""

from ..tasks import slice_task as _  # noqa: F401  # First: it turns Prefect's analytics off.
from ..tasks.errors import BadInput, CampaignFailed
from ..tasks.manners import adjust
from .campaign_flow import campaign
from .schedules import schedule, unschedule
from .server import prefect_server
from .serving import serve

__all__ = [
    "BadInput",
    "CampaignFailed",
    "adjust",
    "campaign",
    "prefect_server",
    "schedule",
    "serve",
    "unschedule",
]
