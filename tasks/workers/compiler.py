"""The process that compiles a workload before any device is free for it. It is sent a recipe and a device's id."""

import traceback

from ...kernels.errors import WorkloadError
from ...kernels.launching.backends.selection import capability_of, compile_for, load_libraries
from ..process.child import Link


def main(link: Link) -> None:
    recipe, device = link.receive()
    try:
        load_libraries(device)
        bound = recipe.bind()
        bound.shape.refuse_obstacles(bound, capability_of(device))
        link.send(compile_for(device, bound).kernel.faults)
    except WorkloadError as error:
        link.send(error)
    except Exception as error:
        link.send("".join(traceback.format_exception_only(error)).strip())
    link.exit()
