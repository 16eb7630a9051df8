"""The declared type of one part of a workload's state."""

import math
from typing import Any, NamedTuple

import numpy as np


class Variable(NamedTuple):
    """One named part of the state."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)
