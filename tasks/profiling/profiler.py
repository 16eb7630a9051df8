"""The measurements of a profile."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ...kernels.declaration.workload import Bound
from ...kernels.launching.backends.machine import Fill
from .. import policy
from ..devices.discovery import Device
from ..devices.nvml import Sensors, Unavailable
from ..errors import BadInput
from . import analysis
from .probe import Probe, Timing

# Processes take turns on a GPU for a millisecond or two each, so twice this still fits within a turn.
PIECE_SECONDS = 0.0004
MOST_SAMPLES, FEWEST_SAMPLES, SAMPLING_SECONDS = 400, 5, 2.0
BUDGETS = (0.001, 0.005, 0.02, 0.1)
BUDGET_SECONDS = 0.4
PLACES, PLACE_SECONDS = 16, 0.08
STEPPING_SECONDS = 1.5


@dataclass(frozen=True)
class Cost:
    """Of one unit of work, undisturbed, with all of the device at work."""

    seconds: float
    cycles: float | None
    spread: float
    disturbed: float
    piece: int  # How many units each sample is of.
    samples: list[float]  # The seconds of each.


@dataclass(frozen=True)
class Profile:
    workload: str
    device: str
    unit: str
    rate_unit: str
    total: int | None  # None if lanes run until they finish.
    processors: int  # Those that it ran on.
    all_processors: int
    cost: Cost
    fill: Fill | None
    budgets: dict[float, float]  # The rate at each launch budget.
    rates: list[float]  # The rate at places across the campaign.
    seconds: float | None  # How long all of it would take. None if no lanes were seen to finish.
    scaling: dict[int, float]  # The rate on so many processors.
    hertz: float | None
    whole_device_rate: float  # In proportion, from the processors that it ran on.
    compile_seconds: float
    advice: list[str]
    card_seconds: float | None = None  # On the other card that was asked about.


def take_profile(name: str, bound: Bound, device: Device, sms: int | None) -> Profile:
    began = time.monotonic()
    probe = Probe(bound, device.id, sms)
    compiled = time.monotonic() - began
    if not probe.length:
        raise BadInput("With these parameters there are no items to measure.")
    shape, lanes, is_open = bound.shape, range(bound.window), bound.open_ended
    probe.run(range(1), 0.005, lanes=lanes)  # A host pass compiles its own kernels now.
    # Lanes that run until they finish take unknown numbers of steps. If they soon do, rates count the lanes.
    by_lanes = (
        is_open and probe.run(range(probe.length), 0.005, 2 * STEPPING_SECONDS, lanes).size == probe.length
    )
    usual = policy.launch_budget(None, device.interactive, None)
    budgets = {
        budget: steady_rate(probe, budget, lanes, by_lanes)
        for budget in BUDGETS
        if budget <= usual or not device.interactive
    }
    causes = _throttled_by(device)
    cost, hertz = clean_cost(probe, range(min(len(lanes), probe.backend.threads)))
    is_piecewise = shape.has_independent_items
    rates, seconds = over_items(probe, usual) if is_piecewise else _over_steps(probe, bound, usual, by_lanes)

    fill, kernel, notes = probe.launcher.fill(), probe.kernel, []
    if fill:
        notes = analysis.advice(
            fill, kernel.floats, kernel.width, shape.thread_work, bound.has_thread_arrays()
        )
        notes += analysis.clock_advice(hertz, fill.top_hertz, causes)
    if device.is_gpu and min(cost.samples) > 4 * PIECE_SECONDS:
        notes.append(
            "The shortest piece of this work is too long to fit between interruptions, so any are in the cost."
        )
    return Profile(
        workload=name,
        device=f"{device.name} ({device.model})",
        unit=shape.index_name,
        rate_unit="lanes" if by_lanes else f"{shape.index_name}s",
        scaling=_scaling(probe, usual, lanes, by_lanes),
        hertz=float(np.median(hertz)) if hertz else None,
        total=None if is_open else bound.total or None,
        processors=probe.grant.granted,
        all_processors=probe.grant.of,
        cost=cost,
        fill=fill,
        budgets=budgets,
        rates=rates,
        seconds=seconds,
        whole_device_rate=len(rates) / sum(1 / rate for rate in rates) * probe.grant.of / probe.grant.granted,
        compile_seconds=compiled,
        advice=notes,
    )


def on_card(profile: Profile, processors: int, hertz: float) -> Profile:
    """With the campaign's duration on a card of the same design, with so many multiprocessors at this clock."""
    if profile.seconds is None or not profile.hertz:
        return profile
    here, there = (analysis.rate_on(profile.scaling, count) for count in (profile.processors, processors))
    return replace(profile, card_seconds=profile.seconds * here / there * profile.hertz / hertz)


def clean_cost(probe: Probe, lanes: range) -> tuple[Cost, list[float]]:
    """From the difference between a piece and one twice as long, which leaves out what a launch itself costs."""
    first = probe.typical

    def piece(size: int) -> Timing:
        return probe.run(range(first, first + size), 0.005, lanes=lanes, lap=size)

    def is_short_and_even(size: int) -> bool:
        """Once lanes finish, a longer piece no longer holds more steps."""
        tries = [piece(size) for _ in range(5)]
        return min(one.busy for one in tries) < PIECE_SECONDS and tries[0].finished_lanes < len(lanes)

    size, most = 1, (probe.length - first) // 2
    while 2 * size <= most and is_short_and_even(2 * size):
        size *= 2
    sizes, samples, deadline = (size, 2 * size) if most else (size,), [], time.monotonic() + SAMPLING_SECONDS
    while len(samples) < FEWEST_SAMPLES or (len(samples) < MOST_SAMPLES and time.monotonic() < deadline):
        samples.append([piece(size) for size in sizes])
    *shorter, longer = (
        analysis.clean([piece.busy for piece in column]) for column in zip(*samples, strict=True)
    )
    each = (longer.value - shorter[0].value) / size if shorter else 0
    # Too little work to fill the device, or lanes that finish at once.
    if each < longer.value / sizes[-1] / 4:
        each = longer.value / sizes[-1]
    undisturbed = [row[-1] for row in samples if row[-1].busy <= longer.value]
    hertz = [piece.hertz for piece in undisturbed if piece.hertz]
    seconds, cycles = each / len(lanes), each / len(lanes) * float(np.median(hertz)) if hertz else None
    times = [row[-1].busy for row in samples]
    return Cost(seconds, cycles, longer.spread, longer.disturbed, sizes[-1] * len(lanes), times), hertz


def steady_rate(probe: Probe, budget: float, lanes: range, by_lanes: bool = False) -> float:
    first = probe.typical
    piece = probe.run(range(first, probe.length), budget, math.inf if by_lanes else BUDGET_SECONDS, lanes)
    return _work(piece, lanes, by_lanes) / piece.elapsed


def _work(piece: Timing, lanes: range, by_lanes: bool) -> int:
    return piece.finished_lanes if by_lanes else piece.size * len(lanes)


def _scaling(probe: Probe, budget: float, lanes: range, by_lanes: bool) -> dict[int, float]:
    """The rate on a sixteenth of the processors, an eighth, and so on."""
    rates = {}
    for wanted in sorted({max(1, probe.grant.of // part) for part in (16, 8, 4, 2, 1)}):
        granted = probe.backend.confine(wanted).granted
        rates[granted] = steady_rate(
            probe,
            budget,
            lanes[: len(lanes) * granted // probe.grant.of + 1] if by_lanes else lanes,
            by_lanes,
        )
    probe.backend.confine(probe.grant.granted)
    return rates


def over_items(probe: Probe, budget: float) -> tuple[list[float], float]:
    edges = sorted({probe.length * n // PLACES for n in range(PLACES + 1)})
    rates, seconds = [], 0.0
    for start, stop in pairwise(edges):
        piece = probe.run(range((start + stop) // 2, stop), min(budget, PLACE_SECONDS / 2), PLACE_SECONDS / 4)
        rates.append(piece.size / piece.elapsed)
        seconds += (stop - start) / rates[-1]
    return rates, seconds


def _over_steps(
    probe: Probe, bound: Bound, budget: float, by_lanes: bool
) -> tuple[list[float], float | None]:
    """Later steps cannot be reached, so this takes them to cost what those after the first few do."""
    rates, totals = [], []
    for first in sorted({0, (bound.lanes - bound.window) // 2, bound.lanes - bound.window}):
        lanes = range(first, first + bound.window)
        piece = early = probe.run(
            range(probe.length), budget, (10 if by_lanes else 1 / 3) * STEPPING_SECONDS, lanes
        )
        if early.size < probe.length:
            piece = probe.run(range(early.size, probe.length), budget, STEPPING_SECONDS, lanes)
        rates.append(max(1, _work(piece, lanes, by_lanes)) / piece.elapsed)
        spent, left = (
            early.elapsed + piece.elapsed * (piece is not early),
            probe.length - early.size - piece.size * (piece is not early),
        )
        totals.append(
            None
            if left and (bound.open_ended or not bound.total)
            else spent + left * piece.elapsed / piece.size
        )
    return rates, None if None in totals else float(np.mean(totals)) * bound.lanes / bound.window


def _throttled_by(device: Device) -> list[str]:
    with suppress(Unavailable):
        return Sensors(device.id).throttled_by() if device.is_gpu else []
    return []
