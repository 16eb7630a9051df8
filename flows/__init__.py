"""Campaigns as Prefect flows."""

from ..tasks import slice_task as _  # noqa: F401  # First: it turns Prefect's analytics off.
from ..tasks.errors import BadInput, CampaignFailed
from .campaign_flow import campaign

__all__ = ["BadInput", "CampaignFailed", "campaign"]
