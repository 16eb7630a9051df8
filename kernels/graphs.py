"""Searches of a graph, for calls, blocks, macros and variables alike."""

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


def dominators(start: Node, following: Callable[[Node], Iterable[Node]]) -> dict[Node, tuple[Node, ...]]:
    """For each node, those that every way to it passes, from `start` on and without itself."""
    found: dict[Node, tuple[Node, ...]] = {start: ()}
    waiting = [start]
    while waiting:
        node = waiting.pop()
        way = dict.fromkeys((*found[node], node))
        for later in following(node):
            shared = tuple(one for one in found[later] if one in way) if later in found else tuple(way)
            if found.get(later) != shared:
                found[later] = shared
                waiting.append(later)
    return found
