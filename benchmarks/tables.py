"""Reads text tables at the limit of size, each in its own process, for the time and peak memory. Linux only."""

import argparse
import multiprocessing
import re
import tempfile
import time
from pathlib import Path

import numpy as np
from harness.figures import Figure, Report, add_report_arguments, find_device
from slicewise.tasks.planning.inputs import read_input
from slicewise.tasks.planning.inputs.tables import MOST_TEXT_BYTES

# The header, the form of a row, and the columns to read.
TABLES = {
    "floats": ("", "%r,%r,%r,%r\n", ""),
    "digits": ("", "%d\n", ""),
    "commas": ("x;y\n", "%.1f;%.2f\n", ""),
    "aligned": ("", "%16.7E%16.7E%16.7E\n", ""),
    "named": ("when,who,x\n", '2024-01-01 10:00,"Doe, J",%.6f\n', ":x"),
    "gaps": ("", "%.6f %.6f\n" * 50 + "\n# next\n", ""),
    "wide": ("", ",".join(["%.6f"] * 5000) + "\n", ""),
}


def write(path, name, size):
    header, row, _ = TABLES[name]
    numbers = np.random.default_rng(1).uniform(0, 10, (100, row.count("%"))).tolist()
    text = "".join(row % tuple(one) for one in numbers)
    text = text.replace(".", ",") if name == "commas" else text
    path.write_text(header + text * ((size - len(header)) // len(text)))


def peak_bytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def measure(given):
    before, began, began_cpu = peak_bytes(), time.monotonic(), time.process_time()
    array = read_input("a", given, None)
    return time.monotonic() - began, time.process_time() - began_cpu, peak_bytes() - before, array.nbytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(TABLES))
    parser.add_argument("--bytes", type=int, default=MOST_TEXT_BYTES)
    add_report_arguments(parser)
    options = parser.parse_args()
    report = Report(options.json, find_device("cpu"), options.commit)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        for name in options.names:
            write(path := Path(folder, "table.csv"), name, options.bytes)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds, cpu, peak, array = pool.apply(measure, [f"{path}{TABLES[name][2]}"])
            report.add(name, Figure("time", seconds, "s", most=10, basis=f"{cpu:.1f} s of CPU"))
            allowed, basis = (3 * array + path.stat().st_size) >> 20, f"an array of {array >> 20:,} MiB"
            report.add(name, Figure("added memory", peak >> 20, "MiB", most=allowed, basis=basis))


if __name__ == "__main__":
    main()
