"""The report's charts, each as an image that a page can hold inline."""

import base64
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import matplotlib
import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ...storage.schema.entries import Event
from ...storage.schema.timeline import BINS_PER_OCTAVE, Sample, Timeline

MOST_SERIES = 8
MOST_PIXELS = 768
LARGEST_DRAWN = 1e300
INK, ACCENT, FAULT = "#57606a", "#2f6fb3", "#c2402f"
STYLE: Any = {
    "font.size": 9.5,
    "text.parse_math": False,  # A dollar in a name is a dollar.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebee",
    "legend.frameon": False,
    "date.converter": "concise",
    "timezone": "UTC",
    **dict.fromkeys(("axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
}


def by_series(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    """By device, the busiest first. Beyond what a legend can tell apart, the rest are one series."""
    grouped: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        grouped[sample.device].append(sample)
    names = sorted(grouped, key=lambda name: -sum(sample.work for sample in grouped[name]))
    if len(names) <= MOST_SERIES:
        return {name: grouped[name] for name in names}
    named, rest = names[: MOST_SERIES - 1], names[MOST_SERIES - 1 :]
    others = sorted(sample for name in rest for sample in grouped[name])
    return {**{name: grouped[name] for name in named}, f"{len(rest)} others": others}


@matplotlib.rc_context(STYLE)
def progress(timeline: Timeline, faults: Sequence[Event], unit: str) -> str:
    axes, devices = _axes(), by_series(timeline.samples)
    starts = [sample.time - sample.seconds for sample in timeline.samples]
    times = np.unique([*starts, *(sample.time for sample in timeline.samples)])
    # Each sample's work is spread over the time that it computed for, so that a stop shows as level.
    done = [
        sum(float(s.work) * np.clip(1 + (times - s.time) / max(s.seconds, 1e-3), 0, 1) for s in samples)
        for samples in devices.values()
    ]
    layers = axes.stackplot(_dates(times), np.array(done), alpha=0.85)
    marks = [
        axes.axvline(when, color=FAULT, lw=0.8, ls=":") for when in _dates([fault.time for fault in faults])
    ]
    axes.legend([*layers, *marks[:1]], [*devices, *(["fault"] if marks else [])], loc="upper left")
    return _over_time(axes, timeline, unit)


@matplotlib.rc_context(STYLE)
def rates(timeline: Timeline, unit: str) -> str:
    axes = _axes()
    for samples in by_series(timeline.samples).values():
        values = [sample.work / max(sample.seconds, 1e-6) for sample in samples]
        axes.plot(_dates([sample.time for sample in samples]), values, ".", markersize=5)
    return _over_time(axes, timeline, f"{unit} a second")


@matplotlib.rc_context(STYLE)
def launches(timeline: Timeline) -> str:
    axes, bins = _axes(), np.arange(min(timeline.launches) - 2, max(timeline.launches) + 4)
    counts = [timeline.launches.get(int(n), 0) for n in bins[:-1]]
    axes.stairs(counts, 2 ** (bins / BINS_PER_OCTAVE) / 1000, fill=True, color=ACCENT)
    axes.set(
        xscale="log",
        yscale="log",
        xlabel="milliseconds",
        ylabel="launches",
        ylim=(0.7, max(10, 2 * max(counts))),
    )
    steps = (1, 2, 5) if len(bins) < 10 * BINS_PER_OCTAVE else (1,)
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=steps))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}"))
        axis.set_minor_formatter(ticker.NullFormatter())
    return _image(axes)


@matplotlib.rc_context(STYLE)
def histogram(counts: NDArray[Any]) -> str:
    axes, used = _axes(), np.flatnonzero(counts)
    first, last = (used[0], used[-1]) if len(used) else (0, len(counts) - 1)
    shown = counts[first : last + 1]
    axes.stairs(
        shown, np.arange(first, last + 2) - 0.5, fill=True, color=ACCENT, rasterized=len(shown) > 2000
    )
    axes.set(xlabel="bin", ylabel="count")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    return _image(axes)


@matplotlib.rc_context(STYLE)
def series(x: NDArray[Any], y: NDArray[Any], x_name: str, y_name: str) -> str:
    """A line, or dots where `x` repeats or goes back, as it does among lanes."""
    axes, is_line = _axes(), bool((x[1:] > x[:-1]).all())
    style = (".-" if len(x) < 50 else "-") if is_line else "."
    axes.plot(x, _drawable(y), style, color=ACCENT, lw=1, markersize=3, rasterized=not is_line)
    axes.set(xlabel=x_name, ylabel=y_name)
    return _image(axes)


@matplotlib.rc_context(STYLE)
def frame(values: NDArray[Any], names: Sequence[str] = (), coords: Mapping[str, NDArray[Any]] = {}) -> str:
    """A line or a picture. Of more dimensions, the middle plane of the two longest."""
    values = np.atleast_1d(values)
    names = list(names) or [""] * values.ndim
    while values.ndim > 2 or (values.ndim == 2 and 1 in values.shape):
        del names[shortest := int(np.argmin(values.shape))]
        values = values.take(values.shape[shortest] // 2, shortest)
    steps = [-(-length // MOST_PIXELS) for length in values.shape]
    shown = _drawable(values[tuple(slice(None, None, step) for step in steps)])
    ticks = [
        coords.get(name, np.arange(length))[::step]
        for name, length, step in zip(names, values.shape, steps, strict=True)
    ]
    axes = _axes(height=3 if values.ndim == 1 else 4.2)
    axes.set(xlabel=names[-1], ylabel=names[0] if values.ndim == 2 else "")
    if values.ndim == 1:
        axes.plot(ticks[0], shown, ".-" if len(shown) < 50 else "-", color=ACCENT)
    elif coords.keys() & set(names) and all(np.isfinite(one).all() for one in ticks):
        down, across = (np.argsort(one, kind="stable") for one in ticks)
        mesh = axes.pcolormesh(ticks[1][across], ticks[0][down], shown[np.ix_(down, across)], rasterized=True)
        axes.figure.colorbar(mesh)
        axes.grid(False)
    else:
        rows, columns = values.shape
        aspect = "equal" if 0.25 <= rows / columns <= 4 else "auto"
        picture = axes.imshow(shown, extent=(0, columns, rows, 0), aspect=aspect, interpolation="none")
        axes.figure.colorbar(picture)
        axes.grid(False)
    return _image(axes)


def _drawable(values: NDArray[Any]) -> NDArray[np.float64]:
    """Matplotlib leaves NaN out, and overflows on a range near that of float64."""
    real = (np.abs(values) if np.iscomplexobj(values) else values).astype(float)
    return np.where(np.abs(real) < LARGEST_DRAWN, real, np.nan)


def _axes(height: float = 3) -> Axes:
    return Figure((5.6, height), layout="constrained").subplots()


def _dates(times: Any) -> Any:
    return dates.date2num([datetime.fromtimestamp(time, UTC) for time in times])


def _over_time(axes: Axes, timeline: Timeline, label: str) -> str:
    first, last = min(s.time - s.seconds for s in timeline.samples), max(s.time for s in timeline.samples)
    margin = max(0.5, (last - first) / 50)
    axes.xaxis_date()
    axes.set(xlabel="UTC", xlim=_dates([first - margin, last + margin]))
    axes.set(ylabel=label, ylim=(0, 1.08 * axes.get_ylim()[1]))
    axes.yaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    return _image(axes)


def _image(axes: Axes) -> str:
    buffer, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
