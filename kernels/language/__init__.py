"""The functions and totals that a user's code calls, in plain Python. `device/` has their compiled forms."""
