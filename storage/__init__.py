"""A campaign's store: reading it, and the commit that only ever leaves it whole.

Reading never runs the workload's code, and is safe while the campaign runs.
"""

from .errors import Damaged, StoreError
from .pausing import pause
from .reader import Results, Status, read_results, read_status
from .schema.entries import Best

__all__ = ["Best", "Damaged", "Results", "Status", "StoreError", "pause", "read_results", "read_status"]
