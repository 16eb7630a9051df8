"""Slices: the workers that compute them, their supervision, and the Prefect task around each.

Only `slice_task.py` imports Prefect. Only `worker.py` and `profiling/` run kernels.
"""

from .api import checkpoints
from .devices.discovery import auto_devices
from .errors import BadInput, CampaignFailed

__all__ = ["BadInput", "CampaignFailed", "auto_devices", "checkpoints"]
