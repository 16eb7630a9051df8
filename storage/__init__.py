"""A campaign's store: reading it, and the commit that only ever leaves it whole.

Reading never runs the workload's code, and is safe while the campaign runs.
"""

from .errors import Damaged, StoreError
from .exporting.export import export
from .pausing import pause, unpause
from .reader import Results, Status, read_results, read_status
from .schema.entries import Best, Finding
from .studies import find_stores, read_table

__all__ = [
    "Best",
    "Damaged",
    "Finding",
    "Results",
    "Status",
    "StoreError",
    "export",
    "find_stores",
    "pause",
    "read_results",
    "read_status",
    "read_table",
    "unpause",
]
