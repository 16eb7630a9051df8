"""What workloads are written with.

Importing this does not import Numba: every name here is plain Python, and is replaced by its
compiled form when a workload is built for a device.
"""

from .backends.cuda.green_contexts import split_device
from .errors import WorkloadError
from .language.arithmetic import isqrt, leading_zeros, mul_high, mul_mod, popcount, pow_mod, trailing_zeros
from .language.outputs import add, emit, finish, keep_max, keep_min, local_array, tally, total_of
from .language.randomness import below, normal, random_bits, random_stream, uniform
from .language.totals import Histogram, Max, Min, Sum, uint128
from .shapes.chains.workload import Chains
from .shapes.simulation.workload import HostPass, Pass, Simulation
from .shapes.sweep.workload import Sweep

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
