"""What the launches before one deadline leave for the host: a `REPORT`, and their calls of printf."""

from collections import namedtuple
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...ptx.addresses import Dimensions
from ...ptx.rewriter.runtime import CALL, REPORT, WORD_BITS, DeviceFailure
from ...ptx.syntax import Source
from ..backends.machine import Machine
from .loaded import Launch, TextRoom

_Report = namedtuple("_Report", REPORT.names or ())  # pyright: ignore


def report_in(words: NDArray[np.uint64]) -> Any:
    return _Report._make(words[: len(_Report._fields)].tolist())


class FailedThread(NamedTuple):
    source: Source | None
    block: Dimensions
    thread: Dimensions


def failed_thread(report: Any, launch: Launch) -> FailedThread:
    pausable = launch.kernel.pausable
    return FailedThread(
        pausable.sites[report.error_site] if pausable.sites else None,
        coordinates(report.error_block, launch.grid),
        coordinates(report.error_thread, pausable.layout.block),
    )


def failure_in(report: Any, launch: Launch) -> str:
    where, block, thread = failed_thread(report, launch)
    who = (
        f"thread {_short(thread, launch.kernel.pausable.layout.block)} of block {_short(block, launch.grid)}"
    )
    if report.error == DeviceFailure.FAILED and where and where.cause:
        return f"{who}, at {where}, {where.cause}"
    if report.error == DeviceFailure.NO_SLOT and launch.kernel.pausable.syncs_grid:
        return f"it syncs a grid of {launch.blocks:,} blocks, far more than this GPU can hold at once. Launch fewer."
    return {
        DeviceFailure.FAILED: f"an assertion failed or a trap was met in {who}, at {where}.",
        DeviceFailure.LONG_LINE: f"one printf of {who}, at {where}, is too long for the buffer.",
        DeviceFailure.NO_SLOT: "more blocks paused at once than there is room for.",
        DeviceFailure.MOVED: "its shared or local memory lies elsewhere on this card and driver than where its threads "
        "were saved. Go on with the former, or add --accept-code to begin that launch's work again.",
    }[DeviceFailure(report.error)]


def coordinates(number: int, extents: Dimensions) -> Dimensions:
    x, y, _ = extents
    return number % x, number // x % y, number // x // y


def _short(place: Dimensions, extents: Dimensions) -> object:
    return place[0] if extents[1] == extents[2] == 1 else place


class RawCalls(NamedTuple):
    """In the order of arrival. The words of each are its format, and then its arguments."""

    headers: NDArray[Any]
    words: NDArray[np.uint64]

    def arrays(self, launches: Mapping[int, Launch]) -> dict[str, NDArray[Any]]:
        """As columns, with each format only once. `launches` has theirs by number."""
        headers, words = self
        numbers, of_call = np.unique(headers["launch"], return_inverse=True)
        printing = [launches[number] for number in numbers.tolist()]
        distinct = list(dict.fromkeys(one.kernel for one in printing))
        kernels = np.array([distinct.index(one.kernel) for one in printing])[of_call]
        origins = np.array([one.origin for one in printing])
        starts = headers["start"].astype(np.int64)
        lengths = words[starts].astype(np.int64)
        format_words = 1 + -(-lengths // 8)
        sites, sources, formats = np.empty(len(starts), np.uint32), [], []
        is_argument = np.ones(len(words), bool)
        for rows in _alike((kernels.astype(np.int64) << 20 | headers["site"]) << 32 | lengths):
            cells = starts[rows, None] + np.arange(int(format_words[rows[0]]))
            is_argument[cells], texts = False, words[cells]
            # A site nearly always has one format, but it can be chosen as the kernel runs.
            is_one = (texts == texts[0]).all()
            kinds, which = (texts[:1], 0) if is_one else np.unique(texts, axis=0, return_inverse=True)
            sites[rows] = len(formats) + np.ravel(which)
            formats += [text[1:].tobytes()[: int(text[0])] for text in kinds]
            source = distinct[kernels[rows[0]]].pausable.sites[headers["site"][rows[0]]]
            sources += [str(source)] * len(kinds)
        return {
            "step": origins[:, 0][of_call],
            "pass": origins[:, 1][of_call],
            **{name: headers[name].astype(np.int64) for name in ("block", "barriers")},
            "thread": headers["thread"].astype(np.int16),
            "site": sites,
            "size": (headers["size"] - format_words).astype(np.int32),
            "words": words[is_argument],
            "sources": np.array(sources),
            "formats": np.array(formats),
        }


def text_as_calls(texts: Sequence[tuple[tuple[int, int], str]]) -> dict[str, NDArray[Any]]:
    """What the host has printed, as those same columns. Each text comes before the launch that has its origin."""
    origins, encoded = np.array([one for one, _ in texts]), [one.encode(errors="replace") for _, one in texts]
    words = [len(one).to_bytes(8, "little") + one + bytes(-len(one) % 8) for one in encoded]
    return {name: np.zeros(len(texts), np.int8) for name in ("barriers", "thread", "site")} | {
        "step": origins[:, 0],
        "pass": origins[:, 1],
        "block": np.full(len(texts), -1),
        "size": np.array([len(one) // 8 for one in words]),
        "words": np.frombuffer(b"".join(words), np.uint64),
        "sources": np.array(["print"]),
        "formats": np.array([b"%s"]),
    }


def calls_in(machine: Machine, address: int, room: TextRoom, report: Any) -> RawCalls | None:
    """From the buffer at this address."""
    cut = report.text_cut
    count = 2**64 - 1 - cut if cut else report.text_taken >> WORD_BITS
    if not count:
        return None
    headers = machine.read(address, count * CALL.itemsize).view(CALL)
    size = int(headers["start"][-1]) + int(headers["size"][-1])
    return RawCalls(headers, machine.read(address + room.calls * CALL.itemsize, 8 * size).view(np.uint64))


def _alike(keys: NDArray[Any]) -> list[NDArray[Any]]:
    """The places of each distinct key."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
