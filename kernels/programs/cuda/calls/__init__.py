"""The meaning of each call of the CUDA runtime. A function here is the whole of one, unless `native/` has it."""

from . import devices, kernels, memory, streams  # noqa: F401
from .base import HANDLERS, Answerer

__all__ = ["HANDLERS", "Answerer"]
