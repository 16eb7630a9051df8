"""The baseline for what a store writes."""

import os
import time

import numpy as np


def raw_write_seconds(folder, size):
    """To write that many bytes to one file, and sync it."""
    file, block, began = folder / "raw", np.random.default_rng(0).bytes(2**26), time.monotonic()
    with file.open("wb", buffering=0) as raw:
        for offset in range(0, size, len(block)):
            raw.write(memoryview(block)[: size - offset])
        os.fsync(raw.fileno())
    seconds = time.monotonic() - began
    file.unlink()
    return seconds
