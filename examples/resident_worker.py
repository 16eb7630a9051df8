"""Serves small matrix products with low latency, on a GPU that a long kernel keeps full. It needs a GPU.

    python examples/resident_worker.py

A resident kernel watches a mailbox in mapped host memory, so a request costs no launch and no copy. It ends
within its budget, as a watchdog demands, and the next launch is queued behind it. Without `split_device`,
that launch finds every multiprocessor taken, and requests wait for the long kernel.
"""

import time
from collections import deque

import numpy as np
from llvmlite import ir
from numba import cuda, float32, types
from numba.cuda.extending import intrinsic
from slicewise.kernels import split_device

ROWS, SIDE = 96, 48
THREADS = 768
BUDGET, LONG = 5_000_000, 50_000_000  # Nanoseconds.
ASKED, ANSWERED = 0, 16  # Counters in the mailbox, a cache line apart.
I64 = ir.IntType(64)


@intrinsic
def now(typing):
    def emit(context, builder, signature, values):
        return builder.asm(ir.FunctionType(I64, []), "mov.u64 $0, %globaltimer;", "=l", [], side_effect=True)

    return types.int64(), emit


@intrinsic
def first_word(typing, array):
    """Read it from memory each time, since the host changes it."""

    def emit(context, builder, signature, values):
        address = builder.ptrtoint(context.make_array(array)(context, builder, values[0]).data, I64)
        return builder.asm(
            ir.FunctionType(I64, [I64]), "ld.volatile.u64 $0, [$1];", "=l,l", [address], side_effect=True
        )

    return types.int64(array), emit


@cuda.jit
def serve(mailbox, a, b, product):
    left, right = cuda.shared.array((ROWS, SIDE), float32), cuda.shared.array((SIDE, SIDE), float32)
    request, thread = cuda.shared.array(1, types.int64), cuda.threadIdx.x
    deadline, served = now() + BUDGET, mailbox[ANSWERED]
    while True:
        if thread == 0:
            request[0] = served
            while request[0] == served and now() < deadline:
                request[0] = first_word(mailbox)
            cuda.threadfence_system()
        cuda.syncthreads()
        if request[0] == served:
            return
        served, column = request[0], thread % SIDE
        for row in range(thread // SIDE, ROWS, THREADS // SIDE):
            left[row, column] = a[row, column]
            if row < SIDE:
                right[row, column] = b[row, column]
        cuda.syncthreads()
        for row in range(thread // SIDE, ROWS, THREADS // SIDE):
            total = float32(0)
            for k in range(SIDE):
                total += left[row, k] * right[k, column]
            product[row, column] = total
        cuda.threadfence_system()
        cuda.syncthreads()
        if thread == 0:
            mailbox[ANSWERED] = served


@cuda.jit
def grind(sink):
    deadline, x = now() + LONG, float32(cuda.grid(1))
    while now() < deadline:
        for _ in range(1000):
            x = x * float32(0.999) + float32(1)
    sink[0] = x


class Relauncher:
    """Keeps two launches of one kernel queued."""

    def __init__(self, launch, stream):
        self._launch, self._stream, self._queued = launch, stream, deque()

    def top_up(self):
        while self._queued and self._queued[0].query():
            self._queued.popleft()
        while len(self._queued) < 2:
            self._launch()
            self._queued.append(cuda.event(timing=False))
            self._queued[-1].record(self._stream)


def latencies(serving, grinding, multiprocessors, seconds):
    """The seconds that each request took, one every millisecond, while `grinding` fills its multiprocessors."""
    mailbox = cuda.mapped_array(32, np.int64)
    a, b, product = (
        cuda.mapped_array(shape, np.float32) for shape in ((ROWS, SIDE), (SIDE, SIDE), (ROWS, SIDE))
    )
    mailbox[:], sink, rng, found = 0, cuda.device_array(1, np.float32), np.random.default_rng(0), []
    full = multiprocessors * cuda.get_current_device().MAX_THREADS_PER_MULTIPROCESSOR // 256
    kernels = [
        Relauncher(lambda: grind[2 * full, 256, grinding](sink), grinding),
        Relauncher(lambda: serve[1, THREADS, serving](mailbox, a, b, product), serving),
    ]
    grind[1, 1](sink)  # To load a kernel waits for those that are running, so both are loaded first.
    serve[1, THREADS](mailbox, a, b, product)
    cuda.synchronize()
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        a[:], b[:] = rng.random(a.shape), rng.random(b.shape)
        for kernel in kernels:
            kernel.top_up()
        began = time.perf_counter()
        mailbox[ASKED] += 1
        while mailbox[ANSWERED] != mailbox[ASKED]:
            if time.perf_counter() - began > 1e-3:
                kernels[1].top_up()
        found.append(time.perf_counter() - began)
        np.testing.assert_allclose(product, np.array(a) @ np.array(b), rtol=1e-4)
        time.sleep(1e-3)
    serving.synchronize()
    grinding.synchronize()
    return np.array(found)


def main(seconds=2):
    small, rest = split_device(2)
    cases = {
        "split": (small.stream, rest.stream, rest.multiprocessors),
        "not split": (cuda.stream(), cuda.stream(), cuda.get_current_device().MULTIPROCESSOR_COUNT),
    }
    for name, case in cases.items():
        found = 1e6 * latencies(*case, seconds)
        print(
            f"{name}: {len(found)} products, median {np.median(found):,.0f} us, longest {found.max():,.0f} us"
        )


if __name__ == "__main__":
    main()
