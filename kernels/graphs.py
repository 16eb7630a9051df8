"""The one search of a graph, for calls, blocks, macros and variables alike."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def reachable(starts: Iterable[Node], following: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """`starts` and all that they lead to, each once, the nearest first."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for node in found:
        for one in following(node):
            if one not in seen:
                seen.add(one)
                found.append(one)
    return found
