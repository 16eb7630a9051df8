"""What the checking process reports. It ends with None."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Remark:
    text: str
    is_fault: bool = False
