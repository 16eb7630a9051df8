"""The Ising model at 20 temperatures, against Onsager's curve: python examples/onsager.py FOLDER

A Prefect flow runs one campaign on each free device. The stores are all its memory, so after a kill the same command
passes over those that are done and resumes the rest. `slicewise status FOLDER/*.zarr` shows them.
"""

import argparse
import os
from pathlib import Path
from queue import SimpleQueue

os.environ["DO_NOT_TRACK"] = "1"  # Prefect reads this as it is imported.

import numpy as np
import xarray
from matplotlib.figure import Figure
from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.task_runners import ThreadPoolTaskRunner
from slicewise.flows import campaign, prefect_server
from slicewise.storage import read_results
from slicewise.tasks import auto_devices

CRITICAL = 2 / np.log(1 + np.sqrt(2))


@task(cache_policy=NO_CACHE, task_run_name="T = {params[temperature]}")
def simulate(store, params, free):
    device = free.get()
    try:
        status = campaign("ising", store, params, device=device)
    finally:
        free.put(device)
    if status.state != "done":
        raise RuntimeError(f"{store} is {status.state}.")
    return read_results(store).summary


@flow
def magnetisation_curve(folder: Path, temperatures: list[float], size: int, sweeps: int, devices: list[str]):
    free = SimpleQueue()
    for device in devices:
        free.put(device)
    futures = [
        simulate.submit(folder / f"T{t:.4f}.zarr", {"temperature": t, "size": size, "sweeps": sweeps}, free)
        for t in temperatures
    ]
    summaries = [future.result() for future in futures]
    joined = xarray.Dataset(
        {name: ("T", [summary[name] for summary in summaries]) for name in summaries[0]}, {"T": temperatures}
    )
    joined.to_dataframe().to_csv(folder / "magnetisation.csv")
    plot(joined, size).savefig(folder / "magnetisation.png")


def plot(joined, size):
    figure = Figure(layout="constrained")
    axes, cold = figure.subplots(), np.linspace(min(joined["T"].values), CRITICAL, 500)
    exact = np.maximum(0, 1 - np.sinh(2 / cold) ** -4) ** 0.125
    axes.plot([*cold, max(CRITICAL, *joined["T"].values)], [*exact, 0], label="Onsager, infinite lattice")
    axes.errorbar(
        joined["T"], joined.magnetisation, joined.magnetisation_error, fmt="o", label=f"{size} x {size}"
    )
    axes.set(xlabel="temperature", ylabel="absolute magnetisation")
    axes.legend()
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--temperatures", type=int, default=20, help="how many, from 1.5 to 3.4")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--sweeps", type=int, default=100_000)
    given, devices = parser.parse_args(), auto_devices()
    temperatures = np.linspace(1.5, 3.4, given.temperatures).round(4).tolist()
    curve = magnetisation_curve.with_options(task_runner=ThreadPoolTaskRunner(len(devices)))
    with prefect_server():
        curve(given.folder, temperatures, given.size, given.sweeps, devices)
