"""On PYTHONPATH, this makes each Python process believe that it is on another machine, with another clock."""

import os
import socket
import time

_name, _ahead, _clock = os.environ["MACHINE"], float(os.environ.get("CLOCK_AHEAD", 0)), time.time

socket.gethostname = lambda: _name
time.time = lambda: _clock() + _ahead
