"""Items of a sweep in plain Python."""

from collections.abc import Iterator

from ...declaration.workload import Bound
from ...python.interpreter.outputs import Out, Outcome, plain_params


def run_items(bound: Bound, indices: range) -> Iterator[Outcome]:
    p = plain_params(bound)
    for index in indices:
        out = Out(bound, f"item {bound.items[index]}")
        out._call(bound.functions[0], bound.items[index], p, stream=(index, 0))
        if bound.items.names and bound.columns and (count := len(out._outcome.records)) != 1:
            raise ValueError(
                f"it emitted {count} records, and an item of named axes emits one. "
                "For any number, give `items` as a tuple of ranges."
            )
        yield out._outcome
