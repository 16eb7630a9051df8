"""Draws speed against launch budget, from the JSON that speed.py wrote."""

import argparse
import json
import re
from pathlib import Path

from matplotlib.figure import Figure


def draw(report):
    curves = {}
    for one in report["figures"]:
        if budget := re.fullmatch(r"(\d+)ms against one launch", one["what"]):
            curves.setdefault(one["measure"], {})[int(budget[1])] = one["value"]
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for workload, curve in curves.items():
        axes.semilogx(list(curve), list(curve.values()), "o-", label=workload)
        axes.set_xticks(list(curve), [f"{budget} ms" for budget in curve])
    axes.set(xlabel="launch budget", ylabel="speed, against one unsliced launch", title=report["card"])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("picture", type=Path)
    given = parser.parse_args()
    draw(json.loads(given.figures.read_text())).savefig(given.picture, dpi=110)
