"""How the blocks wait for each other after a pass. These functions are for each block's first thread.

In the full form, the last block to arrive moves the cursor, evaluates the step totals, and tells the others whether to
go on. Where none of that needs the whole grid's results, the quick form saves a trip to memory each way: a block votes
as it arrives, and all read the same count.
"""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from ....introspection.references import reaches
from ....language.outputs import finish
from ....python.compiler.primitives import (
    acquire_load,
    atomic_add,
    atomic_max,
    clock,
    fence,
    fresh_load,
    relax,
    release_add,
    words_after,
)
from ....python.device.result_buffer import (
    ARRIVED,
    EMITTED,
    HIT,
    OVERFLOWED,
    RAISED,
    RELEASED,
    TAKEN,
    VOTES,
    ResultLayout,
)
from ....python.device.spec import StepMapPlace
from ..bound import PASSES_PER_STEP, BoundSimulation, next_due_pass
from . import step_totals
from .passes import CompiledPass
from .words import (
    END,
    FILLED,
    FOLLOWING,
    HAS_RAISED,
    OFFSET,
    PASS_INDEX,
    PRESENT,
    SHARED,
    STALE,
    STEP_RESULTS,
    SUMMED,
    SYNCS,
)

i64, u64 = np.int64, np.uint64
ZERO, ONE = u64(0), u64(1)

# A word of `VOTES` counts arrivals below this, and votes to end the launch from it on.
VOTE_TO_END = u64(2**48)
EVEN_VOTES, ODD_VOTES = VOTES


def quick_passes(bound: BoundSimulation, passes: Sequence[CompiledPass], has_maps: bool) -> Any:
    """A mask of those that may end in the quick form. Sums and `finish` leave duties for the rest of their step."""
    mask = 0
    for k, (declared, compiled) in enumerate(zip(bound.passes, passes, strict=True)):
        if has_maps or compiled.summed or (declared.indices and reaches(declared.function, finish)):
            break
        mask |= 0 if compiled.emits else 1 << k
    return u64(mask)


def vote(launch: Any, ctx: Any, turn: Any, number: Any) -> Any:
    """The quick form, for the `number`th time in this launch. Returns whether to go on.

    It takes two words in turns, since in a single one a slow block might count a fast one's next vote.
    """
    votes = ONE + VOTE_TO_END if turn[HAS_RAISED] | u64(clock() >= launch.deadline[0]) else ONE
    word, arrivals = ODD_VOTES if number & ONE else EVEN_VOTES, (number + ONE >> ONE) * launch.blocks
    if launch.blocks > ONE:
        release_add(ctx.results, word, votes)
        votes = acquire_load(ctx.results, word)
        while votes % VOTE_TO_END < arrivals:
            relax()
            votes = acquire_load(ctx.results, word)
    return u64(votes < VOTE_TO_END)


def grid_syncer(
    bound: BoundSimulation,
    passes: Sequence[CompiledPass],
    layout: ResultLayout,
    maps: dict[str, StepMapPlace],
    using: tuple[Any, ...],
) -> Any:
    """`go_on = grid_sync(launch, ctx, turn)`. `using` has a mask for each pass, of the maps that it uses."""
    evaluate, result_words = step_totals.evaluate(layout, maps), step_totals.words(layout)
    sizes = tuple(u64(one.size) for one in passes)
    masks = tuple(step_totals.mask_of(layout, one.summed) for one in passes)
    all_maps, has_maps = step_totals.mask_of(layout, maps), bool(maps)
    used_later = tuple(reduce(or_, using[k + 1 :], ZERO) for k in range(len(using)))
    on_device = tuple(one.every if one.indices else 2**62 for one in bound.passes)
    has_records, has_step_totals, has_hits = bool(bound.columns), bool(bound.step_totals), bound.has_hits

    def decide(launch: Any, ctx: Any, pass_index: Any, following: Any, done: Any) -> Any:
        results, control, k = ctx.results, launch.control, pass_index % PASSES_PER_STEP
        if has_maps:
            control[STALE] = ZERO
            if following == pass_index:  # The turn only cleared maps.
                return ONE
        if has_hits and fresh_load(results, HIT):  # The start belongs to step 0.
            control[END] = (max(1, pass_index // PASSES_PER_STEP) + 1) * PASSES_PER_STEP
        if done < sizes[k]:
            done += fresh_load(results, TAKEN)
            results[TAKEN] = ZERO
        if done < sizes[k]:
            control[PASS_INDEX], control[OFFSET] = pass_index, done
            return ZERO
        control[PASS_INDEX], control[OFFSET], sums = following, ZERO, words_after(control, STEP_RESULTS)
        if has_step_totals and masks[k] | control[SUMMED]:
            evaluate(sums, masks[k])
            if sums[step_totals.OVERFLOWED]:
                atomic_max(results, RAISED, ~u64(pass_index))
                if has_maps:
                    atomic_max(results, OVERFLOWED, sums[step_totals.OVERFLOWED_MAP])
            next_step = pass_index - k + PASSES_PER_STEP
            control[SUMMED] = is_needed = next_due_pass(pass_index + 1, on_device, next_step) < next_step
            if has_maps:
                filled, kept = control[FILLED] | masks[k] & all_maps, used_later[k] if is_needed else ZERO
                control[FILLED], control[STALE] = filled & kept, filled & ~kept
            for word in range(0 if is_needed else result_words):
                sums[word] = ZERO
        if has_hits and ZERO < fresh_load(control, END) <= u64(following):
            return ZERO
        has_room = not has_records or fresh_load(results, EMITTED) <= ctx.capacity >> ONE
        return u64(has_room & (fresh_load(results, RAISED) == ZERO) & (clock() < launch.deadline[0]))

    def grid_sync(launch: Any, ctx: Any, turn: Any) -> Any:
        """The fences pass on what the blocks wrote, in both directions."""
        results, is_alone = ctx.results, launch.blocks == ONE
        number = turn[SYNCS] = turn[SYNCS] + ONE
        if not is_alone:
            fence()
            is_last = atomic_add(results, ARRIVED, ONE) + ONE == number * launch.blocks
            verdict = ZERO
            while not is_last and verdict >> ONE < number:
                relax()
                verdict = fresh_load(results, RELEASED)
            fence()
            if not is_last:
                return verdict & ONE
        go_on = decide(launch, ctx, i64(turn[PRESENT]), i64(turn[FOLLOWING]), turn[SHARED])
        if not is_alone:
            fence()
            atomic_max(results, RELEASED, number << ONE | go_on)
        return go_on

    return grid_sync
