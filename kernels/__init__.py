"""What workloads are written with.

Importing this does not import Numba: every name here is plain Python, and is replaced by its
compiled form when a workload is built for a device.
"""

from .arithmetic import isqrt, leading_zeros, mul_high, mul_mod, popcount, pow_mod, trailing_zeros
from .chains import Chains
from .errors import WorkloadError
from .partition import split_device
from .randomness import below, normal, random_bits, random_stream, uniform
from .simulation import HostPass, Pass, Simulation
from .sweep import Sweep
from .totals import Histogram, Max, Min, Sum, uint128
from .verbs import add, emit, finish, keep_max, keep_min, local_array, tally, total_of

__all__ = [
    "Chains",
    "Histogram",
    "HostPass",
    "Max",
    "Min",
    "Pass",
    "Simulation",
    "Sum",
    "Sweep",
    "WorkloadError",
    "add",
    "below",
    "emit",
    "finish",
    "isqrt",
    "keep_max",
    "keep_min",
    "leading_zeros",
    "local_array",
    "mul_high",
    "mul_mod",
    "normal",
    "popcount",
    "pow_mod",
    "random_bits",
    "random_stream",
    "split_device",
    "tally",
    "total_of",
    "trailing_zeros",
    "uint128",
    "uniform",
]
