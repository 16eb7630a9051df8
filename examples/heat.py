"""Heat spreading from the hot edge of a plate: slicewise run examples/heat.py heat.zarr"""

from slicewise.kernels import Pass, Simulation

N, INSIDE = 128, (range(1, 127), range(1, 127))


def relax(source, target, i, j):
    target[i, j] = 0.25 * (source[i - 1, j] + source[i + 1, j] + source[i, j - 1] + source[i, j + 1])


def heat_the_edge(j, step, s, p, out):
    s.u[0, j] = s.v[0, j] = 1.0


def there(index, step, s, p, out):
    relax(s.u, s.v, *index)


def back(index, step, s, p, out):
    relax(s.v, s.u, *index)


workload = Simulation(
    [Pass(there, over=INSIDE), Pass(back, over=INSIDE)],
    start=[Pass(heat_the_edge, over=N)],
    state={"u": (float, (N, N)), "v": (float, (N, N))},
    steps=2000,
    frames=["u"],
    frame_every=200,
)
