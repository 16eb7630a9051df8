"""Keeps a half-finished and a finished store of each shape: python tests/released/make.py FORMAT

Run it once for each new format, and commit the archive. It runs the workloads in programs_FORMAT.py.
"""

import shutil
import socket
import sys
import tarfile
import tempfile
from pathlib import Path

from slicewise.storage import read_status
from slicewise.tasks import policy
from slicewise.tasks.loop.session import Session
from slicewise.tasks.options import Options
from slicewise.tasks.planning.request import Request

HERE = Path(__file__).parent
SHAPES = ["sweep", "chains", "generator", "simulation"]


def run(workload, store, checkpoints=None):
    def stop_in_time(checkpoint):
        if read_status(store).checkpoints == checkpoints:
            session.stop()

    policy.next_slice = lambda last, asked, others=0: 1e-3 if checkpoints else asked
    options = Options(device="cpu", launch="100us")
    with Session(Request(workload, store, options=options), stop_in_time) as session:
        status = session.run()
    assert status.state == ("interrupted" if checkpoints else "done")
    print(store.name, status.done, "of", status.total, status.unit)


if __name__ == "__main__":
    socket.gethostname = lambda: "example"
    with (
        tempfile.TemporaryDirectory() as folder,
        tarfile.open(HERE / f"stores_{sys.argv[1]}.tar.xz", "x:xz") as archive,
    ):
        programs = shutil.copy(HERE / f"programs_{sys.argv[1]}.py", folder)
        for shape in SHAPES:
            for name, checkpoints in ((f"{shape}-half.zarr", 5), (f"{shape}-done.zarr", None)):
                run(f"{programs}:{shape}", Path(folder, name), checkpoints)
                archive.add(Path(folder, name), name)
