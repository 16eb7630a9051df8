"""Calls of printf, from the form in which a kernel writes them to columns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class RawCalls(NamedTuple):
    """In the order of arrival. The words of each are its format, and then its arguments."""

    headers: NDArray[Any]
    words: NDArray[np.uint64]

    def arrays(
        self, source_of: Callable[[int, int], object], kernels: NDArray[Any]
    ) -> dict[str, NDArray[Any]]:
        """With each format only once. `kernels` numbers each call's kernel, and `source_of` gives a site's line."""
        headers, words = self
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
            sources += [str(source_of(int(kernels[rows[0]]), int(headers["site"][rows[0]])))] * len(kinds)
        return {
            **{name: headers[name].astype(np.int64) for name in ("block", "barriers")},
            "thread": headers["thread"].astype(np.int16),
            "site": sites,
            "size": (headers["size"] - format_words).astype(np.int32),
            "words": words[is_argument],
            "sources": np.array(sources),
            "formats": np.array(formats),
        }


def _alike(keys: NDArray[Any]) -> list[NDArray[Any]]:
    """The places of each distinct key."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
