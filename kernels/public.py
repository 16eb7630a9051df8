"""The public names, which `__init__.py` loads when one is first asked for."""

# ruff: noqa: F401
from .cpp.function import CFunction
from .cuda_kernels.declaration import Kernel, KernelPass, SpanKernel
from .errors import WorkloadError
from .language.arithmetic import isqrt, leading_zeros, mul_high, mul_mod, popcount, pow_mod, trailing_zeros
from .language.outputs import add, emit, finish, keep_max, keep_min, local_array, tally, total_of
from .language.randomness import below, normal, random_bits, random_stream, uniform
from .language.totals import Histogram, Max, Min, Sum, uint128
from .launching.backends.cuda.green_contexts import split_device
from .shapes.chains.workload import Chains
from .shapes.program.workload import Program
from .shapes.simulation.sorting import SortPass
from .shapes.simulation.workload import HostPass, Pass, Simulation
from .shapes.sweep.workload import Sweep
