"""What the checking process reports. It ends with None."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Remark:
    text: str
    is_fault: bool = False
    is_warning: bool = False  # It is likely a fault, but may be meant.
