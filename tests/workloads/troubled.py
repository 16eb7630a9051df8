"""A small simulation that meets whichever trouble is named by a file in its folder. Tests run a copy."""

import os
import sys
import time
from pathlib import Path

import numpy as np
from slicewise.kernels import Pass, Simulation
from slicewise.storage.arrays import state

CELLS, STEPS, PRIME = 4, 1000, 1_000_003
FOLDER = Path(__file__).parent

if (FOLDER / "device").exists() and "slicewise.tasks.workers.worker" in sys.argv:
    os._exit(1)


def advance(i, step, s, p, out):
    s.u[i] = (3 * s.u[i] + step + i) % PRIME


def refuse(*arguments):
    raise ValueError("this array is not to its taste")


def check(s, p):
    if (FOLDER / "saving").exists():
        state.write = refuse
    if (FOLDER / "crash").exists():
        os._exit(1)
    while (FOLDER / "check").exists():
        time.sleep(1)
    return True


def model():
    cells = [0] * CELLS
    for step in range(STEPS):
        cells = [(3 * value + step + i) % PRIME for i, value in enumerate(cells)]
    return cells


workload = Simulation([Pass(advance, over=CELLS)], state={"u": (np.int64, CELLS)}, steps=STEPS, check=check)
