"""Prints many lines from a kernel and reads them back, watching the memory of all processes. It needs a GPU."""

import argparse
import tempfile
import threading
import time
import zlib
from contextlib import contextmanager
from pathlib import Path

from harness import usage
from harness.figures import Figure, Report, add_report_arguments, find_device
from slicewise.storage import read_results
from slicewise.tasks import checkpoints
from workloads.printing import THREADS

WORKLOAD = str(Path(__file__).parent / "workloads" / "printing.py")


@contextmanager
def watched(report, what, lines):
    ended, sizes, began = threading.Event(), [], time.monotonic()

    def watch():
        while not ended.wait(0.1):
            sizes.append(usage.resident_bytes() / 2**20)

    threading.Thread(target=watch, daemon=True).start()
    yield
    ended.set()
    seconds, half = time.monotonic() - began, len(sizes) // 2
    basis = f"{max(sizes[:half]):,.0f} MiB in the first half"
    report.add(
        what, Figure("rate", lines / seconds / 1e6, "million lines a second", basis=f"{seconds:.1f} s")
    )
    report.add(what, Figure("peak memory", round(max(sizes)), "MiB", basis=basis))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=float, default=1e8)
    add_report_arguments(parser)
    options = parser.parse_args()
    report, each = Report(options.json, find_device("cuda:0"), options.commit), int(options.lines) // THREADS
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        store, lines, found, expected = Path(folder, "text.zarr"), each * THREADS, 0, 0
        with watched(report, "printing", lines):
            list(checkpoints(WORKLOAD, store, params={"lines": lines}, device="cuda:0"))
        with watched(report, "reading as text", lines):
            for block in read_results(store).text.blocks():
                found = zlib.crc32(block, found)
        size = sum(file.stat().st_size for file in store.rglob("*") if file.is_file())
        report.add("printing", Figure("on disk", size / lines, "bytes a line"))
    template = b"".join(b"thread @ says %d\n" % i for i in range(each))
    for thread in range(THREADS):
        expected = zlib.crc32(template.replace(b"@", b"%d" % thread), expected)
    assert found == expected, "the text is not each line once, in order"


if __name__ == "__main__":
    main()
