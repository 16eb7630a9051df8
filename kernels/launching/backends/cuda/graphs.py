"""Rows of launches that recur, as CUDA graphs.

The driver takes as long to queue a graph as to queue two launches, and the device leaves smaller gaps within one. That
matters for launches of some microseconds.
"""

import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..machine import KernelCall
from .driver import api, call, checked
from .loaded_module import KernelEntry

ROW = 32  # The launches in one graph.
RECURRING = (
    4  # A graph is made for a row that has come so often, since making one costs more than its launches.
)
MOST_ROWS = 128  # Past these, all are forgotten.


class _Graph:
    """Only the arguments may differ from one launch of it to the next."""

    def __init__(self, row: Sequence[KernelCall]) -> None:
        graph, last = call(api.cuGraphCreate, 0), list[Any]()
        self._nodes, self._arguments = list[tuple[Any, Any, KernelEntry]](), list[bytes]()
        for module, kernel, grid, block, shared, arguments in row:
            entry, wish = module.entries[kernel], api.CUDA_KERNEL_NODE_PARAMS()
            wish.func, wish.kernelParams, wish.sharedMemBytes = entry.function, entry.address, shared
            wish.gridDimX, wish.gridDimY, wish.gridDimZ = grid
            wish.blockDimX, wish.blockDimY, wish.blockDimZ = block
            entry.arguments[:] = packed = b"".join(arguments)
            last = [call(api.cuGraphAddKernelNode, graph, last, len(last), wish)]
            self._nodes.append((last[0], wish, entry))
            self._arguments.append(packed)
        self._executable = call(api.cuGraphInstantiate, graph, 0)
        # One that is queued is freed when it has run.
        weakref.finalize(self, api.cuGraphDestroy, graph).atexit = False
        weakref.finalize(self, api.cuGraphExecDestroy, self._executable).atexit = False

    def launch(self, row: Sequence[KernelCall], stream: Any) -> None:
        """New arguments do not reach those launches of it that are queued already."""
        arguments = [b"".join(one[-1]) for one in row]
        for (node, wish, entry), old, new in zip(self._nodes, self._arguments, arguments, strict=True):
            if new != old:
                entry.arguments[:] = new
                (status,) = api.cuGraphExecKernelNodeSetParams(self._executable, node, wish)
                if status:
                    checked("cuGraphExecKernelNodeSetParams", status)
        self._arguments = arguments
        call(api.cuGraphLaunch, self._executable, stream)


class Graphs:
    def __init__(self) -> None:
        self._counts, self._graphs = Counter[object](), dict[object, _Graph]()

    def launch(self, row: Sequence[KernelCall], stream: Any) -> bool:
        """Returns whether it has queued them."""
        key = tuple([one[:-1] for one in row])
        if not (graph := self._graphs.get(key)):
            if len(self._counts) > MOST_ROWS:
                self.forget()
            self._counts[key] += 1
            if self._counts[key] < RECURRING:
                return False
            graph = self._graphs[key] = _Graph(row)
        graph.launch(row, stream)
        return True

    def forget(self) -> None:
        self._counts.clear()
        self._graphs.clear()
