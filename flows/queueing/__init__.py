"""The queue: campaigns that wait for a device.

Prefect's work queues cannot be this. They never interrupt a run for a higher priority, they know no devices, and a run
that died in a reboot keeps its slot. So Prefect only keeps the entries, and a `QueueRunner` on each machine takes them.
"""
