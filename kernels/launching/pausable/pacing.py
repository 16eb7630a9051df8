"""What to queue before one deadline: which launches, how many of their blocks, and in which form.

Measurements tell how long a launch is likely to take. The direct form cannot stop, so it is chosen only for as many
blocks as its `CostBound` proves to fit.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ...ptx.addresses import Dimensions
from ...ptx.bounds.cost import CostBound
from .loaded import MOST_BLOCKS, Launch, LoadedKernel

PLANNED_SHARE = 0.8  # Of the budget. What is queued behind a launch that runs out of time is wasted.
# The share of the budget after which no box begins. Each is proved to fit even if all before it take twice as long as
# is likely, so a later one would be small.
LAST_BOX_START = 0.25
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
    wave: float | None = None  # For a box, the likely seconds of as many blocks as run at once.

    @property
    def waves(self) -> float:
        return max(1, self.blocks / (self.launches[0].kernel.at_once or 1))

    @property
    def may_go_on(self) -> bool:
        """Whether nothing tells if its launch will end within it."""
        return self.first is None and not self.is_last


def is_certain(portions: Sequence[Portion]) -> bool:
    """Whether they will do all that they are meant to, if the first is due."""
    first, *others = portions
    return first.first is not None and not (others or first.launches[-1].kernel.pausable.sites)


def following_of(portions: Sequence[Portion]) -> tuple[int, int | None]:
    """The launch that should be due after them, and its next block if that is certain."""
    if portions[0].may_go_on:
        return portions[0].launches[0].number, None
    last = portions[-1]
    if last.is_last:
        return last.launches[-1].following, 0
    return last.launches[0].number, (last.first or 0) + last.blocks


@dataclass
class _Measures:
    # The seconds and the blocks of its last launch, if that ended before one deadline.
    seconds: float = math.inf
    blocks: int = 1
    rate: float | None = None  # The blocks that it begins in a second.
    slowness: float = 1  # How many times longer than proved its direct form has lately taken.
    wave: float | None = None  # The seconds of as many blocks as run at once, in the form that ran last.


class _Estimate(NamedTuple):
    """For the launches of one kernel with one grid."""

    seconds: float  # What one is likely to take.
    waves: float
    cost: CostBound | None  # None if the direct form cannot be used.
    seconds_per_cost: float  # For all the waves.
    may_fail: bool

    def proved(self, launch: Launch) -> float:
        """The most seconds that its direct form can take."""
        if not self.cost:
            return math.inf
        return self.seconds_per_cost * (BLOCK_COST + self.cost.of_launch(launch.arguments, launch.grid))


class Pacer:
    def __init__(self) -> None:
        self._measures = WeakKeyDictionary[LoadedKernel, _Measures]()

    def portions(self, launches: Iterator[Launch], first: int | None, budget: float) -> list[Portion]:
        """The first launch goes on at block `first`, unless some of its blocks may be paused."""
        # From the start: when the launches so far are likely to end, and when the open portion can at worst.
        portions, likely, latest = list[Portion](), 0.0, math.inf
        estimates = dict[tuple[LoadedKernel, Dimensions], _Estimate]()
        for launch in launches:
            kind = launch.kernel, launch.grid
            estimate = estimates.get(kind) or estimates.setdefault(kind, self._estimate(*kind))
            seconds, proved = estimate.seconds, estimate.proved(launch)
            longest = proved if proved > seconds else seconds
            is_whole = first == 0 and likely + seconds <= PLANNED_SHARE * budget
            # One that may fail has a portion to itself. Its gate tells which it was, and the next gate shuts.
            if is_whole and latest + longest <= budget and not estimate.may_fail:
                portions[-1].launches.append(launch)
                portions[-1].longest += longest
                latest += longest
            elif is_whole and longest <= budget:
                feels_a_gate = seconds < estimate.waves * BRIEF_WAVE and likely >= WORTH_A_DEADLINE
                if likely + longest > budget or (feels_a_gate and is_certain(portions)):
                    break
                portions.append(Portion([launch], launch.blocks, 0, longest))
                latest = math.inf if estimate.may_fail else likely + longest
            elif (proved > budget or not portions) and (boxes := self._boxes(launch, first, likely, budget)):
                portions += boxes
                if proved <= budget or not (boxes[-1].is_last and boxes[-1].wave):
                    break
                seconds, latest = _likely(boxes), math.inf
            elif is_whole:
                portions.append(Portion([launch], min(launch.blocks, MOST_BLOCKS)))
                latest = math.inf
            else:
                return portions or self._pausable(launch, first, launches, budget)
            first, likely = 0, likely + seconds
        return portions

    def longest_if_brief(self, launch: Launch) -> float:
        """The most seconds that its direct form can take. Infinite unless it has been measured to be `BRIEF`."""
        estimate = self._estimate(launch.kernel, launch.grid)
        return max(estimate.seconds, estimate.proved(launch)) if estimate.seconds <= BRIEF else math.inf

    def measured(
        self, portions: Sequence[Portion], was_due: int, due: int, seconds: float, begun: int, was_whole: bool
    ) -> None:
        """Those from `was_due` to before `due` have ended. `was_whole` tells whether the first began here too."""
        if portions[0].may_go_on:  # The launch behind it may have run in its place, or as well.
            portions = [one for one in portions if was_due <= one.launches[0].number <= due]
            if len(portions) != 1:
                return
        is_direct = all(one.first is not None for one in portions)
        excess = seconds / sum(one.longest for one in portions) if is_direct and seconds > NOTICEABLE else 0
        for kernel in {launch.kernel for one in portions for launch in one.launches}:
            known = self._known(kernel)
            known.slowness = max(1, known.slowness * max(excess, FORGETTING))
        last = portions[-1]
        if len(portions) == len(last.launches) == 1:
            launch = last.launches[0]
            known = self._known(launch.kernel)
            known.seconds = seconds if was_whole and due != launch.number else math.inf
            known.blocks, known.rate = launch.blocks, begun / max(seconds, 1e-6)
            if begun >= min(launch.blocks, at_once := launch.kernel.at_once or 1):
                known.wave = seconds / max(1, begun / at_once)
        elif due == following_of(portions)[0] and (
            last.is_last or begun == sum(one.blocks for one in portions)
        ):
            self._share_out(portions, seconds)
        else:
            self._forget(portions, due)

    def _share_out(self, portions: Sequence[Portion], seconds: float) -> None:
        """They took so long together, and each is taken to have had its likely part of that."""
        boxes, counts = [one for one in portions if one.wave], Counter[tuple[LoadedKernel, Dimensions]]()
        for portion in portions:
            counts.update(map(attrgetter("kernel", "grid"), () if portion.wave else portion.launches))
        each = {kind: self._estimate(*kind).seconds for kind in counts}
        likely = _likely(boxes) + sum(each[kind] * count for kind, count in counts.items())
        if not 0 < likely < math.inf:
            return
        for (kernel, grid), own in each.items():
            known = self._known(kernel)
            known.seconds, known.blocks = own * seconds / likely, math.prod(grid)
        for box in boxes:
            self._known(box.launches[0].kernel).wave = box.wave and box.wave * seconds / likely

    def _forget(self, portions: Sequence[Portion], due: int) -> None:
        """One of those that began took longer than was likely, so each will be measured again by itself."""
        for portion in portions:
            for known in [self._known(one.kernel) for one in portion.launches if one.number <= due]:
                known.seconds = math.inf
                known.wave = None if portion.wave else known.wave

    def _known(self, kernel: LoadedKernel) -> _Measures:
        return self._measures.get(kernel) or self._measures.setdefault(kernel, _Measures())

    def _estimate(self, kernel: LoadedKernel, grid: Dimensions) -> _Estimate:
        known, blocks, at_once = self._known(kernel), math.prod(grid), kernel.at_once
        # Blocks that run at once take no longer for being more.
        growth = max(1, blocks / max(known.blocks, kernel.resident))
        direct, waves = kernel.pausable.direct, max(1, blocks / (at_once or 1))
        return _Estimate(
            known.seconds * growth,
            waves,
            direct.cost if direct and at_once else None,
            waves * known.slowness * SECONDS_PER_COST,
            bool(kernel.pausable.sites),
        )

    def _boxes(self, launch: Launch, first: int | None, start: float, budget: float) -> list[Portion]:
        """The next blocks in the direct form, if that is the faster. They are likely to begin `start` seconds in."""
        estimate, measured = self._estimate(launch.kernel, launch.grid), self._known(launch.kernel).wave
        if first is None or not estimate.cost or (start and not measured):
            return []
        wave, boxes = estimate.proved(launch) / estimate.waves, list[Portion]()
        wave = max(wave, measured) if measured else UNMEASURED * wave
        while (left := launch.blocks - first) and start <= LAST_BOX_START * budget:
            waves = int((budget - 2 * start) / wave)
            blocks = waves * launch.kernel.at_once
            is_slower = measured and BOX_LOSS + measured / 4 >= waves * (WAVE_LOSS + PAUSABLE_LOSS * measured)
            if not waves or (blocks < left and is_slower):
                break
            blocks = math.prod(box_of(launch.grid, first, min(blocks, left))[1])
            boxes.append(Portion([launch], blocks, first, waves * wave, blocks == left, measured))
            first, start = first + blocks, start + _likely(boxes[-1:])
        return boxes

    def _pausable(
        self, launch: Launch, first: int | None, later: Iterator[Launch], budget: float
    ) -> list[Portion]:
        """As much of a launch as is likely to fit before one deadline."""
        kernel, rate = launch.kernel, self._known(launch.kernel).rate
        # Too few blocks end it early. Too many cost little if it watches the clock, and else make it late.
        if kernel.pausable.syncs_grid:
            blocks = launch.blocks
        elif kernel.pausable.watches_clock:
            blocks = kernel.resident + math.ceil(budget * (SPARE_BLOCKS if rate is None else 1.1 * rate))
        else:
            blocks = max(kernel.resident, int(budget * (rate or 0)))
        part = Portion([launch], min(blocks, launch.blocks, MOST_BLOCKS), is_last=False)
        # One that is under way can end at any moment, and unless the next is then queued the device waits. Only one
        # wave is queued so, since the blocks of a launch that is not due still take their time to exit.
        following = None if first == 0 else next(later, None)
        if (
            not following
            or following.blocks > following.kernel.resident
            or self._known(following.kernel).seconds <= budget
        ):
            return [part]
        return [part, Portion([following], following.blocks, is_last=False)]


def _likely(boxes: Sequence[Portion]) -> float:
    return sum(one.waves * (one.wave or math.inf) for one in boxes)


def box_of(grid: Dimensions, first: int, most: int) -> tuple[Dimensions, Dimensions]:
    """The corner and the extents of the largest box of at most so many blocks, which are the next from `first` on."""
    width, height, depth = grid
    x, y, z = first % width, first // width % height, first // width // height
    if x or most < width:
        return (x, y, z), (min(most, width - x), 1, 1)
    if y or most < width * height:
        return (x, y, z), (width, min(most // width, height - y), 1)
    return (x, y, z), (width, height, min(most // (width * height), depth - z))
