"""Runs the kernels of ray_tracer.cu as they are, with their virtual functions, `new` and recursion. It needs a GPU.

    slicewise run examples/ray_tracer.py picture.zarr -p samples=200

Then `matplotlib.pyplot.imsave("picture.png", read_results("picture.zarr").state["picture"])` saves the picture.
"""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import KernelPass, Simulation


@dataclass(frozen=True)
class Params:
    side: int = 1024
    samples: int = 64  # Along each side of a pixel.


build = KernelPass("ray_tracer.cu:build", grid=1, block=1)
render = KernelPass(
    "ray_tracer.cu:render",
    grid=lambda p: -(-(p.side**2) // 128),
    block=128,
    args=lambda s, p: (s.picture, p.side, p.samples),
)
workload = Simulation(
    [render],
    start=[build],
    params=Params,
    state=lambda p: {"picture": (np.uint8, (p.side, p.side, 3))},
    steps=1,
)
