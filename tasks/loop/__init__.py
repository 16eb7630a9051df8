"""The slice loop of each device, and the session that runs them side by side."""
