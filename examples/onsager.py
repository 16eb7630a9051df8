"""The Ising model at 20 temperatures, against Onsager's curve: python examples/onsager.py FOLDER

Each device takes one campaign at a time. After a kill, the same command goes on. `slicewise status FOLDER` shows them.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from slicewise.flows import queue
from slicewise.storage import read_table
from slicewise.tasks import create

CRITICAL = 2 / np.log(1 + np.sqrt(2))

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--temperatures", type=int, default=20, help="how many, from 1.5 to 3.4")
parser.add_argument("--size", type=int, default=256)
parser.add_argument("--sweeps", type=int, default=100_000)
given = parser.parse_args()

stores = {given.folder / f"T{t:.4f}.zarr": t for t in np.linspace(1.5, 3.4, given.temperatures).round(4)}
for store, t in stores.items():
    create("ising", store, {"temperature": t, "size": given.size, "sweeps": given.sweeps})
queue(stores, wait=True)

table = read_table(stores)
curve = np.array([table[name] for name in ("temperature", "magnetisation", "magnetisation_error")], float)
header = "T,magnetisation,magnetisation_error"
np.savetxt(given.folder / "magnetisation.csv", curve.T, "%.10g", ",", header=header, comments="")

figure, cold = Figure(layout="constrained"), np.linspace(1.5, CRITICAL, 500)
axes, exact = figure.subplots(), np.maximum(0, 1 - np.sinh(2 / cold) ** -4) ** 0.125
axes.plot([*cold, 3.4], [*exact, 0], label="Onsager, infinite lattice")
axes.errorbar(*curve, fmt="o", label=f"{given.size} x {given.size}")
axes.set(xlabel="temperature", ylabel="absolute magnetisation")
axes.legend()
figure.savefig(given.folder / "magnetisation.png")
