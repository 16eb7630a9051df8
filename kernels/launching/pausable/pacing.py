"""What to queue before one deadline: which launches, how many of their blocks, and in which form.

Measurements tell how long a launch is likely to take. The direct form cannot stop, so it is chosen only for as many
blocks as its `CostBound` proves to fit.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from weakref import WeakKeyDictionary

from ...ptx.addresses import Dimensions
from .loaded import MOST_BLOCKS, Launch, LoadedKernel

PLANNED_SHARE = 0.8  # Of the budget. What is queued behind a launch that runs out of time is wasted.
# Seconds. Blocks that live so briefly feel a gate, so their launches get a deadline to themselves if they fill so much.
BRIEF_WAVE, WORTH_A_DEADLINE = 5e-6, 0.0015
# A scheduler has up to 16 warps, and a warp that has it alone waits about as long for its own results. At 1.6 GHz:
SECONDS_PER_COST = 1e-8
BLOCK_COST = 128  # Of starting and ending one.
UNMEASURED = 2  # How many times slower than that a card may be, as with slow memory.
# Seconds that are lost for each box, besides a quarter of a wave, and for each wave of the pausable form.
BOX_LOSS, WAVE_LOSS = 12e-6, 1e-6
PAUSABLE_LOSS = 0.1  # Of its time, besides.
# For each second of a budget, until a rate is known. If all come too late, they waste under 2% of it.
SPARE_BLOCKS = 10**7
# The seconds from which a kernel's `slowness` is measured, and what is left of that after a deadline.
NOTICEABLE, FORGETTING = 0.001, 0.998
BRIEF = 0.005  # Seconds. Beside a longer launch, it costs little to sleep until its report has come.


@dataclass
class Portion:
    """What one gate lets through: some blocks of one launch, or several whole launches in their direct form."""

    launches: list[Launch]
    blocks: int  # Of the first.
    first: int | None = None  # The block at which the direct form begins. The pausable form finds its own.
    longest: float = 0  # The most seconds that the direct form can take.
    is_last: bool = True  # Whether its launches should then have ended.


def is_certain(portions: Sequence[Portion]) -> bool:
    """Whether they will do all that they are meant to, if the first is due."""
    first, *others = portions
    return first.first is not None and not (others or first.launches[-1].kernel.pausable.sites)


def following_of(portions: Sequence[Portion]) -> tuple[int, int | None]:
    """The launch that should be due after them, and its next block if that is certain."""
    part = portions[0]
    if part.is_last:
        return portions[-1].launches[-1].following, 0
    return part.launches[0].number, None if part.first is None else part.first + part.blocks


@dataclass
class _Measures:
    # The seconds and the blocks of its last launch, if that ended before one deadline.
    seconds: float = math.inf
    blocks: int = 1
    rate: float | None = None  # The blocks that it begins in a second.
    slowness: float = 1  # How many times longer than proved its direct form has lately taken.
    wave: float | None = None  # The seconds of as many direct blocks as run at once.


class Pacer:
    def __init__(self) -> None:
        self._measures = WeakKeyDictionary[LoadedKernel, _Measures]()

    def portions(self, launches: Iterator[Launch], first: int | None, budget: float) -> list[Portion]:
        """The first launch goes on at block `first`, unless some of its blocks may be paused."""
        leader = next(launches)
        if first != 0:
            return self._going_on(leader, first, launches, budget)
        # From the start: when the launches so far are likely to end, and when the open portion can at worst.
        portions, likely, latest = list[Portion](), 0.0, math.inf
        estimates = cache(self._estimate)
        for launch in chain([leader], launches):
            seconds, waves = estimates(launch.kernel, launch.grid)
            longest = max(seconds, waves * self._longest_wave(launch)) if waves else math.inf
            if likely + seconds > PLANNED_SHARE * budget:
                return portions or [self._part(launch, 0, budget)]
            # One that may fail has a portion to itself. Its gate tells which it was, and the next gate shuts.
            may_fail = bool(launch.kernel.pausable.sites)
            if latest + longest <= budget and not may_fail:
                portions[-1].launches.append(launch)
                portions[-1].longest += longest
                latest += longest
            elif longest > budget:
                if not portions and (box := self._part(launch, 0, budget)).first is not None:
                    return [box]
                portions.append(Portion([launch], min(launch.blocks, MOST_BLOCKS)))
                latest = math.inf
            else:
                feels_a_gate = seconds < waves * BRIEF_WAVE and likely >= WORTH_A_DEADLINE
                if likely + longest > budget or (feels_a_gate and is_certain(portions)):
                    break
                portions.append(Portion([launch], launch.blocks, 0, longest))
                latest = math.inf if may_fail else likely + longest
            likely += seconds
        return portions

    def _longest_wave(self, launch: Launch) -> float:
        """The most seconds for as many of its direct blocks as run at once."""
        direct, slowness = launch.kernel.pausable.direct, self._known(launch.kernel).slowness
        assert direct
        return (
            slowness * SECONDS_PER_COST * (BLOCK_COST + direct.cost.of_launch(launch.arguments, launch.grid))
        )

    def _estimate(self, kernel: LoadedKernel, grid: Dimensions) -> tuple[float, float]:
        """The likely seconds of a launch, and its waves in the direct form, or 0 if it has none."""
        known, blocks, at_once = self._known(kernel), math.prod(grid), kernel.at_once
        # Blocks that run at once take no longer for being more.
        growth = max(1, blocks / max(known.blocks, kernel.resident))
        return known.seconds * growth, at_once and max(1, blocks / at_once)

    def _known(self, kernel: LoadedKernel) -> _Measures:
        return self._measures.get(kernel) or self._measures.setdefault(kernel, _Measures())

    def longest_if_brief(self, launch: Launch) -> float:
        """The most seconds that its direct form can take. Infinite unless it has been measured to be `BRIEF`."""
        seconds, waves = self._estimate(launch.kernel, launch.grid)
        return max(seconds, waves * self._longest_wave(launch)) if waves and seconds <= BRIEF else math.inf

    def measured(
        self, portions: Sequence[Portion], was_due: int, due: int, seconds: float, begun: int, was_whole: bool
    ) -> None:
        """Those from `was_due` to before `due` have ended. `was_whole` tells whether the first began here too."""
        if not portions[0].is_last:  # The launch behind it may have run in its place, or as well.
            portions = [one for one in portions if was_due <= one.launches[0].number <= due]
            if len(portions) != 1:
                return
        launches = [launch for portion in portions for launch in portion.launches]
        is_direct = all(one.first is not None for one in portions)
        excess = seconds / sum(one.longest for one in portions) if is_direct and seconds > NOTICEABLE else 0
        for known in map(self._known, {one.kernel for one in launches}):
            known.slowness = max(1, known.slowness * max(excess, FORGETTING))
        if len(launches) == 1:
            launch, portion = launches[0], portions[0]
            known = self._known(launch.kernel)
            waves = portion.blocks / (launch.kernel.at_once or 1)
            known.seconds = seconds if was_whole and due != launch.number else math.inf
            known.blocks, known.rate = launch.blocks, begun / max(seconds, 1e-6)
            if portion.first is not None and (waves >= 1 or portion.blocks == launch.blocks):
                known.wave = seconds / max(1, waves)
            return
        if (ended := sum(one.number < due for one in launches)) < len(launches):
            for one in launches[: ended + 1]:  # One of them took longer, so each is measured again by itself.
                self._known(one.kernel).seconds = math.inf
            return
        counts = Counter(one[:2] for one in launches)  # By kernel and grid.
        each = {kind: self._estimate(*kind)[0] for kind in counts}
        if 0 < (likely := sum(each[kind] * count for kind, count in counts.items())) < math.inf:
            for (kernel, grid), own in each.items():
                known = self._known(kernel)
                known.seconds, known.blocks = own * seconds / likely, math.prod(grid)

    def _going_on(
        self, launch: Launch, first: int | None, later: Iterator[Launch], budget: float
    ) -> list[Portion]:
        """A launch that may pause can end at any moment. Unless the next is then queued, the device waits.

        Only one wave is queued so, since the blocks of a launch that is not due still take their time to exit.
        """
        part = self._part(launch, first, budget)
        following = next(later, None) if part.first is None else None
        if (
            not following
            or following.blocks > following.kernel.resident
            or self._known(following.kernel).seconds <= budget
        ):
            return [part]
        return [part, Portion([following], following.blocks, is_last=False)]

    def _part(self, launch: Launch, first: int | None, budget: float) -> Portion:
        """As much of a launch as fits before one deadline."""
        kernel, known = launch.kernel, self._known(launch.kernel)
        if first is not None and kernel.at_once:
            wave = self._longest_wave(launch)
            wave = UNMEASURED * wave if known.wave is None else max(wave, known.wave)
            waves, left = int(budget / wave), launch.blocks - first
            blocks = waves * kernel.at_once
            measured = known.wave or 0
            box_loss, pausable_loss = BOX_LOSS + measured / 4, waves * (WAVE_LOSS + PAUSABLE_LOSS * measured)
            is_worthwhile = known.wave is None or box_loss < pausable_loss
            if waves and (blocks >= left or is_worthwhile):
                blocks = math.prod(box_of(launch.grid, first, min(blocks, left))[1])
                return Portion([launch], blocks, first, waves * wave, is_last=blocks == left)
        # Too few blocks end it early. Too many cost little if it watches the clock, and else make it late.
        if kernel.pausable.syncs_grid:
            blocks = launch.blocks
        elif kernel.pausable.watches_clock:
            rate = SPARE_BLOCKS if known.rate is None else 1.1 * known.rate
            blocks = kernel.resident + math.ceil(budget * rate)
        else:
            blocks = max(kernel.resident, int(budget * (known.rate or 0)))
        return Portion([launch], min(blocks, launch.blocks, MOST_BLOCKS), is_last=False)


def box_of(grid: Dimensions, first: int, most: int) -> tuple[Dimensions, Dimensions]:
    """The corner and the extents of the largest box of at most so many blocks, which are the next from `first` on."""
    width, height, depth = grid
    x, y, z = first % width, first // width % height, first // width // height
    if x or most < width:
        return (x, y, z), (min(most, width - x), 1, 1)
    if y or most < width * height:
        return (x, y, z), (width, min(most // width, height - y), 1)
    return (x, y, z), (width, height, min(most // (width * height), depth - z))
