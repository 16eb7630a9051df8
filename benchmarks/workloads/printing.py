"""A kernel that does nothing but print."""

from dataclasses import dataclass

from slicewise.kernels import KernelPass, Simulation

THREADS = 100_000
SOURCE = r"""__global__ void chatter(int each) {
    for (int i = 0; i < each; i++) printf("thread %d says %d\n", blockIdx.x * blockDim.x + threadIdx.x, i);
}"""


@dataclass(frozen=True)
class Params:
    lines: int


chatter = KernelPass(
    "chatter", source=SOURCE, grid=THREADS // 100, block=100, args=lambda s, p: p.lines // THREADS
)
workload = Simulation([chatter], params=Params, steps=1)
