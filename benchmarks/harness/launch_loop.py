"""Times the launch loop of a campaign, without its worker and its store."""

import math
import time


def sliced(launcher, work, budget):
    """Returns its seconds and its batches."""
    began = time.perf_counter()
    batches = list(launcher.run(work, budget, lambda: False, range(1), math.inf))
    return time.perf_counter() - began, batches
