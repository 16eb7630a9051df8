"""Slices: the workers that compute them, their supervision, and the loop that commits them.

Only `loop/slice_task.py` imports Prefect. Only `workers/`, `checking/` and `profiling/` run kernels.
"""

from .api import checkpoints, create, fork, verify
from .devices.selection import auto_devices
from .errors import BadInput, CampaignFailed

__all__ = ["BadInput", "CampaignFailed", "auto_devices", "checkpoints", "create", "fork", "verify"]
