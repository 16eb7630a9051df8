"""What compiled code asks of the machine.

The terms are CUDA's: threads make a warp, warps make a block. A CPU thread is a block by itself,
and the bodies here say what that comes to. `cuda/target.py` replaces each of them. Functions with
no body are not expressible in Python, and `intrinsics.py` or a target gives them in LLVM.
"""

from typing import Any


def warp_lane() -> int:
    """This thread's number within its warp."""
    return 0


def thread() -> int:
    """This thread's number within its block."""
    return 0


def threads() -> int:
    return 1


def barrier() -> None:
    """Wait for the whole block."""


def broadcast(value: Any) -> Any:
    """The value of the warp's first thread, once the whole warp has arrived."""
    return value


def warp_max(value: Any) -> Any:
    return value


def block_counters(count: int) -> Any:
    """32-bit words that the block shares. Their first values are undefined."""


def block_words(count: int) -> Any:
    """The same in 64 bits."""


def block_add(counters: Any, index: Any, amount: Any) -> Any:
    """Add atomically within the block, and return the value before."""
    before = counters[index]
    counters[index] = before + amount
    return before


def block_max(words: Any, index: Any, value: Any) -> None:
    words[index] = max(words[index], value)


def rounded_add(a: float, b: float) -> float:
    """`a + b`, never fused with a multiplication that gave `a` or `b`."""
    return a + b


def never_copied() -> None:
    """Keeps a GPU's optimiser from unrolling or peeling the loop that begins here. A CPU's copies round alike."""


def is_positive(count: Any) -> bool:
    """Of an int32. A GPU compares here, and not just before the branch, which would have to wait for that."""
    return count > 0


def compute_here(word: Any) -> None:
    """Keeps a GPU's optimiser from moving the computation of `word` to after the next branch."""


def clock() -> Any:
    """Nanoseconds, the same for every thread."""


def cycles() -> int:
    """This multiprocessor's count of them. A CPU does not tell."""
    return 0


def fence() -> None:
    """Make this thread's writes visible to the whole device."""


def relax() -> None:
    """Give way for a moment, while waiting for another block."""


def begin_strip() -> None:
    """Says that up to `end_strip`, no index reads what another one writes."""


def next_index() -> None: ...


def end_strip() -> None: ...


def words_at(address: Any) -> Any:
    """A pointer to 64-bit words of device memory."""


def words_after(words: Any, count: Any) -> Any:
    """The pointer `count` words further on."""


def fresh_load(words: Any, index: Any) -> Any:
    """Read what another thread may just have written."""


def atomic_add(words: Any, index: Any, amount: Any) -> Any:
    """Returns the value before, as do the next two."""


def atomic_max(words: Any, index: Any, value: Any) -> Any: ...


def atomic_set_if_zero(words: Any, index: Any, value: Any) -> Any: ...


def blind_add(words: Any, index: Any, amount: Any) -> None:
    """An `atomic_add` that returns nothing, so that a GPU's memory need not answer."""
    atomic_add(words, index, amount)


def release_add(words: Any, index: Any, amount: Any) -> None:
    """A `blind_add` that follows all the writes that this thread has made or seen."""
    fence()
    blind_add(words, index, amount)


def acquire_load(words: Any, index: Any) -> Any:
    """A `fresh_load`. If it reads a `release_add`, later loads see all that came before that."""
    value = fresh_load(words, index)
    fence()
    return value


def bits_of(value: float) -> Any: ...


def float_of(bits: Any) -> Any: ...


def cast_like(model: Any, value: Any) -> Any:
    """`value` in the type of `model`."""
