"""The code that runs on a device. `turns.py` has its main loop."""
