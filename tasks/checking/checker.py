"""The process that checks a workload: in plain Python, by compiling it, and by comparing the two."""

from collections.abc import Iterator
from dataclasses import replace

from ...kernels.declaration.workload import Bound
from ...kernels.errors import WorkloadError
from ...kernels.faults import CodeFault
from ...kernels.python.interpreter.functions import with_compiled_widths
from ..planning.findings import explanation
from ..planning.recipe import Recipe
from ..process.child import Link
from .cards import ANY_CARD, try_cards
from .messages import Capability, Compiled, Remark, Sampling, ShortCheck
from .samples import most_seconds, take_samples

SAMPLING_SECONDS = 8.0


def main(link: Link) -> None:
    order = link.receive()
    try:
        bound = order.recipe.bind()
        if isinstance(order, ShortCheck):
            link.send(Sampling(most_seconds(order)))
            for fault in take_samples(bound, order).faults.values():
                link.send(fault)
        elif bound.has_main:
            for obstacle in bound.shape.obstacles(bound, order.card, thorough=True):
                link.send(Remark(obstacle, is_fault=True))
        else:
            for remark in _check(replace(bound, will_run=False), order.recipe, order.card):
                link.send(remark)
    except WorkloadError as error:
        if not isinstance(order, ShortCheck):  # A campaign's worker reports this itself.
            link.send(Remark(str(error), is_fault=True))
    link.exit()


def remark_on(fault: CodeFault, bound: Bound) -> Remark:
    if bound.allows(fault.kind):
        return Remark(f"{fault.message}\nThe workload allows this.")
    return Remark(explanation([fault], bound), is_fault=True)


def _sample(bound: Bound, recipe: Recipe) -> Iterator[Remark]:
    samples = take_samples(bound, ShortCheck(recipe, SAMPLING_SECONDS))
    yield from (remark_on(fault, bound) for fault in samples.faults.values())
    if not samples.faults:
        yield Remark(
            f"Samples of up to {samples.reached:,} showed no race and no index out of bounds, as far as they could be "
            "followed."
            if samples.reached
            else "Not even the smallest sample ended in plain Python within its time. Try smaller parameters."
        )


def _check(bound: Bound, recipe: Recipe, card: Capability | None) -> Iterator[Remark | Compiled]:
    # The short check does without Numba, which is slow to import.
    from ...kernels.launching.backends.selection import compile_for_card
    from .comparison import compare

    program, said, is_plain = None, set(), not bound.needs_gpu
    for name in ("the CPU", "a GPU") if is_plain else ("a GPU",):
        try:
            remarks = []
            if name == "the CPU":
                compiled = program = compile_for_card(None, bound)
            else:
                if not card and bound.has_kernels:
                    card = yield from try_cards(bound)
                compiled = compile_for_card(card or ANY_CARD, bound)
                remarks = [Remark(text) for one in compiled.kernels.values() for text in one.findings()]
                remarks += [] if is_plain else [Remark(note.text) for note in compiled.kernel.notes]
            remarks.insert(0, Remark(f"It compiles for {name}."))
            remarks += [remark_on(fault, bound) for fault in compiled.kernel.faults]
        except WorkloadError as error:
            remarks = [Remark(f"For {name}: {error}", is_fault=True)]
        except ImportError:
            remarks = [Remark("It was not compiled for a GPU, since numba-cuda is not installed.")]
        for remark in remarks:
            if (key := remark.text.removeprefix(f"For {name}")) not in said:
                said.add(key)
                yield remark
    yield Compiled()
    sampled = list(_sample(bound, recipe)) if bound.has_python_work else []
    yield from sampled
    if not is_plain:
        yield Remark(
            "Its CUDA code needs a GPU, so races and indices out of bounds were not looked for there."
        )
    # Work that is declared to vary cannot be compared with itself.
    may_vary = bound.is_declared_to_vary
    if program and not may_vary and not any(remark.is_fault for remark in sampled):
        with with_compiled_widths():
            yield from compare(bound, program)
