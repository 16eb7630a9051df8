"""How a finished slice becomes part of the store. `base.py` has the steps."""

from .base import Writer
from .program import ProgramWriter
from .stepped import SteppedWriter
from .sweep import SweepWriter

WRITERS: dict[str, type[Writer]] = {
    "sweep": SweepWriter,
    "chains": SteppedWriter,
    "simulation": SteppedWriter,
    "program": ProgramWriter,
}
