"""On PYTHONPATH, this lets each Python process run kernel passes on the CPU back end, in the PTX interpreter."""

import os
import runpy
import sys
from pathlib import Path

if "slicewise" in " ".join(sys.orig_argv):
    sys.path.append(str(Path(__file__).parents[1]))
    from interpreted_backend import install

    install(setattr)
if "MACHINE" in os.environ:
    runpy.run_path(str(Path(__file__).parents[1] / "machine/sitecustomize.py"))
