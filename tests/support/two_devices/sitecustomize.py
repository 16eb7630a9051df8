"""On PYTHONPATH, this makes each Python process find two GPUs. Workers take them for the CPU."""

from slicewise.tasks.devices import selection
from slicewise.tasks.devices.discovery import Device, Discovery

selection.discover = lambda: Discovery(
    tuple(Device(f"cuda:{n}", f"stand-in-{n}", "", 1, 1) for n in range(2))
)
