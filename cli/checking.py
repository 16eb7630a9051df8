"""`slicewise check`."""

import re
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from itertools import chain

from ..tasks.checking.checker import remark_on
from ..tasks.checking.checks import check
from ..tasks.checking.messages import Capability
from ..tasks.devices.discovery import discover
from ..tasks.errors import BadInput
from ..tasks.planning.describe import describe
from ..tasks.planning.plan import bind_alone, identify
from ..tasks.planning.recipe import Recipe
from .output.formats import FAILED


def check_workload(
    workload: str, params: Mapping[str, str], inputs: Mapping[str, str], arch: str | None
) -> int:
    card = _capability(arch) if arch else next((_capability(gpu.capability) for gpu in discover().gpus), None)
    with redirect_stdout(sys.stderr):
        location, bound = bind_alone(workload, params, inputs)
        code, found = identify(location, bound)
    if not bound.length:
        raise BadInput("With these parameters there are no items to check.")
    where = " for compute capability {}.{}".format(*card) if card else ""
    print(f"Checking {location.name}{where}. It is compiled first, which takes a while.", file=sys.stderr)
    faults, recipe = 0, Recipe.of(location, bound, describe(location, bound, code))
    for remark in chain((remark_on(fault, bound) for fault in (*found, *bound.faults)), check(recipe, card)):
        faults += remark.is_fault
        print(f"{'fault' if remark.is_fault else 'note'}: {remark.text}", flush=True)
    if faults:
        print(f"{location.name}: {faults} {'fault was' if faults == 1 else 'faults were'} found.")
    else:
        where = "by compiling it" if bound.needs_gpu else "in these samples"
        print(f"{location.name}: no fault was found {where}.")
    return FAILED if faults else 0


def _capability(text: str) -> Capability:
    if not (found := re.fullmatch(r"(?:sm_|compute_)?([5-9]|1\d)\.?(\d)", text)):
        raise BadInput(
            f"--arch takes a compute capability from 5.0 on, such as 8.6 or sm_86, and not {text!r:.40}."
        )
    return int(found[1]), int(found[2])
