"""Runs a workload in plain Python: slowly, but with bounds checks, `print`, a debugger and tracebacks."""
