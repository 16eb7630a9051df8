"""The worker process that owns a device, and the parent's handle on it."""
