"""The process that checks a workload: in plain Python, by compiling it, and by comparing the two."""

import re
import warnings
from collections.abc import Iterator

from ...kernels.declaration.workload import Bound
from ...kernels.errors import UnorderedWarning, WorkloadError
from ...kernels.interpreter.functions import with_compiled_widths
from ...kernels.interpreter.streams import watching_streams
from ..process.child import Link
from ..process.time_limit import time_limit
from .messages import Remark

SIZES = (16, 256, 4096)  # Samples grow, so that what is quickly found is quickly reported.
SHORT_SECONDS, SAMPLING_SECONDS = 0.6, 8.0
GPU = (7, 5)  # The libraries of CUDA 12 and of CUDA 13 both compile for it.


def main(link: Link) -> None:
    recipe, is_short = link.receive()
    try:
        bound = recipe.bind()
        if is_short and bound.needs_gpu:
            link.exit()
        with with_compiled_widths():
            for remark in _sample(bound, SHORT_SECONDS) if is_short else _check(bound):
                if remark.is_fault or remark.is_warning or not is_short:
                    link.send(remark)
    except WorkloadError as error:
        if not is_short:  # A campaign's worker reports this itself.
            link.send(Remark(str(error), is_fault=True))
    link.exit()


def _sample(bound: Bound, seconds: float) -> Iterator[Remark]:
    found, reached = {}, 0
    with watching_streams() as streams, time_limit(seconds):
        for size in SIZES:
            for finding in bound.shape.findings(bound, size):
                # Once for all steps.
                found.setdefault(re.sub(r"-?\d+", "", finding.partition("\n")[0]), finding)
            if found:
                break
            reached = size
    yield from (Remark(finding, is_fault=True) for finding in found.values())
    if streams.warning:
        yield Remark(streams.warning, is_warning=True)
    if not found:
        yield Remark(
            f"Samples of up to {reached:,} showed no race and no index out of bounds, as far as they could be followed."
            if reached
            else "Not even the smallest sample ended in plain Python within its time. Try smaller parameters."
        )


def _check(bound: Bound) -> Iterator[Remark]:
    # The short check does without Numba, which takes seconds to import.
    from ...kernels.backends.selection import compile_for, compile_with
    from .comparison import compare

    program, said, is_plain = None, set(), not bound.needs_gpu
    for name in ("the CPU", "a GPU") if is_plain else ("a GPU",):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                remarks = []
                if name == "the CPU":
                    program = compile_for("cpu", bound)
                else:
                    from ...kernels.compiler.cuda.target import CudaTarget

                    for_gpu = compile_with(CudaTarget(GPU), bound)
                    remarks = [Remark(text) for one in for_gpu.kernels.values() for text in one.findings()]
                    remarks += [] if is_plain else [Remark(note.text) for note in for_gpu.kernel.notes]
                remarks.insert(0, Remark(f"It compiles for {name}."))
            except WorkloadError as error:
                remarks = [Remark(f"For {name}: {error}", is_fault=True)]
            except ImportError:
                remarks = [Remark("It was not compiled for a GPU, since numba-cuda is not installed.")]
        ours = [one for one in caught if one.category in (RuntimeWarning, UnorderedWarning)]
        remarks += [
            Remark(f"{one.filename}, line {one.lineno}: {one.message}", is_fault=True) for one in ours
        ]
        for remark in remarks:
            if (key := remark.text.removeprefix(f"For {name}")) not in said:
                said.add(key)
                yield remark
    if not is_plain:
        yield Remark(
            "Nothing was run, since CUDA code needs a GPU. So races and indices out of bounds were not looked for."
        )
        return
    yield from (sampled := list(_sample(bound, SAMPLING_SECONDS)))
    if program and not any(remark.is_fault for remark in sampled):
        yield from compare(bound, program)
