"""The measures that `speed.py` lists."""
