"""Where a simulation's kernel keeps its place."""

# The words of control, which outlive a launch.
PASS_INDEX = 0  # That of the pass under way.
OFFSET = 1  # How many of its units are done.
SUMMED = 2  # Whether this step has added to its totals.
FILLED = 3  # Which maps hold this step's values.
STALE = 4  # Which maps wait to be cleared.
END = 5  # The pass index not to reach, once `finish` has been called.
STEP_RESULTS = 16  # The result buffer of the step totals, and then their maps.

# The words of a block's *turn* at a pass. One or two of its threads set them between two barriers, and all read them.
GO_ON = 0
PRESENT, FOLLOWING = 1, 2  # The index of this pass, and of the next.
SIZE = 3  # How many units it has.
SHARED = 4  # The first unit that is no block's own, and is handed out by the counter.
TILE_FIRST, TILE_END, TILE_STEPS, TILE_BEGAN = 5, 6, 7, 8
HAS_MORE = 9  # Whether another tile may follow this one.
FIRST_KEY = 10  # The place of index 0 in the order of this launch's records.
TO_CLEAR = 11  # The stale maps.
HAS_RAISED = 12  # Any thread of the block may set it.
SYNCS, QUICK_SYNCS = 13, 14  # How many barriers of each form this launch has come to.
VOTE = 15  # The number of the quick barrier that ends this turn, or 0 if a full one does.
PER_PASS = 16  # From here on, each pass has the words below.

UNITS = 0  # Its size.
OWN_UNITS, PACE = 1, 2  # The units in a block's own tile, and the steps in a later one.
GAP = 3  # How much greater the next pass index is, or 0 if that depends on the step.
PASS_WORDS = 4
