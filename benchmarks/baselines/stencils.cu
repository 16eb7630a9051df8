// The passes of workloads/stencils.py, with a thread for each index. N is the side.
// A kernel takes all the arrays of the state. Those for a pass `there` serve for `back` too, with the arrays exchanged.

#define KERNEL extern "C" __global__ void
#define IN const *__restrict__
#define OUT *__restrict__
#define CELL \
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y, at = i * N + j; \
    if (i >= N || j >= N) return;

KERNEL magnetic(float IN u, float OUT hx, float OUT hy) {
    CELL
    if (j + 1 < N) hx[at] -= 0.5f * (u[at + 1] - u[at]);
    if (i + 1 < N) hy[at] += 0.5f * (u[at + N] - u[at]);
}

KERNEL electric(float OUT u, float IN hx, float IN hy) {
    CELL
    if (i > 0 && j > 0) u[at] += 0.5f * (hy[at] - hy[at - N] - hx[at] + hx[at - 1]);
}

KERNEL leap(float IN now, float OUT other) {
    CELL
    if (i < 2 || j < 2 || i >= N - 2 || j >= N - 2) return;
    float near = now[at - N] + now[at + N] + now[at - 1] + now[at + 1];
    float far = now[at - 2 * N] + now[at + 2 * N] + now[at - 2] + now[at + 2];
    other[at] = 1.4f * now[at] - other[at] + 0.16f * near - 0.01f * far;
}

__device__ float around(float IN a, int i, int j) {
    return a[(i + N - 1) % N * N + j] + a[(i + 1) % N * N + j] + a[i * N + (j + N - 1) % N] + a[i * N + (j + 1) % N] - 4 * a[i * N + j];
}

KERNEL react(float IN u, float IN v, float OUT next_u, float OUT next_v) {
    CELL
    float rate = u[at] * v[at] * v[at];
    next_u[at] = u[at] + 0.16f * around(u, i, j) - rate + 0.035f * (1 - u[at]);
    next_v[at] = v[at] + 0.08f * around(v, i, j) + rate - 0.1f * v[at];
}

KERNEL live(unsigned char IN a, unsigned char OUT b) {
    CELL
    int count = 0;
    for (int di = -1; di < 2; di++)
        for (int dj = -1; dj < 2; dj++) count += a[(i + di + N) % N * N + (j + dj + N) % N];
    b[at] = count == 3 || (count == 4 && a[at]);
}

KERNEL conduct(double IN a, double OUT b) {
    CELL
    int plane = blockIdx.z;
    auto cell = [](int z, int y, int x) { return (z * N + y) * N + x; };
    b[cell(plane, i, j)] = 0.4 * a[cell(plane, i, j)] + 0.1 * (
        a[cell(max(plane - 1, 0), i, j)] + a[cell(min(plane + 1, N - 1), i, j)] + a[cell(plane, max(i - 1, 0), j)] +
        a[cell(plane, min(i + 1, N - 1), j)] + a[cell(plane, i, max(j - 1, 0))] + a[cell(plane, i, min(j + 1, N - 1))]);
}

__device__ void overrelax(double *u, int colour) {
    CELL
    if (i > 0 && j > 0 && i < N - 1 && j < N - 1 && (i + j) % 2 == colour)
        u[at] += 1.5 * (0.25 * (u[at - N] + u[at + N] + u[at - 1] + u[at + 1]) - u[at]);
}

KERNEL red(double *u) { overrelax(u, 0); }

KERNEL black(double *u) { overrelax(u, 1); }

KERNEL smooth(float IN a, float OUT b) {
    CELL
    float total = 0;
    int count = 0;
    for (int y = i - 2; y < i + 3; y++)
        for (int x = j - 2; x < j + 3; x++)
            if (y >= 0 && y < N && x >= 0 && x < N) total += a[y * N + x], count++;
    b[at] = total / count;
}

KERNEL carry(float IN a, float OUT b) {
    CELL
    float here = a[at] - 0.5f, slope;
    if (here > 0) slope = 2 * a[at] - a[(i + N - 1) % N * N + j] - a[i * N + (j + N - 1) % N];
    else slope = a[(i + 1) % N * N + j] + a[i * N + (j + 1) % N] - 2 * a[at];
    b[at] = a[at] - 0.2f * here * slope;
}

KERNEL separate(double IN a, double OUT b) {
    CELL
    int up = (i + N - 1) % N * N, down = (i + 1) % N * N, left = (j + N - 1) % N, right = (j + 1) % N;
    double sides = a[up + j] + a[down + j] + a[i * N + left] + a[i * N + right];
    double corners = a[up + left] + a[up + right] + a[down + left] + a[down + right];
    b[at] = a[at] + 0.02 * (4 * sides + corners - 20 * a[at]) + 0.05 * (a[at] - a[at] * a[at] * a[at]);
}

__device__ float flow(float difference) { return difference * expf(-difference * difference); }

KERNEL denoise(float IN a, float OUT b) {
    CELL
    if (i < 1 || j < 1 || i >= N - 1 || j >= N - 1) return;
    float here = a[at], vertical = flow(a[at - N] - here) + flow(a[at + N] - here);
    b[at] = here + 0.2f * (vertical + flow(a[at - 1] - here) + flow(a[at + 1] - here));
}

KERNEL average(float IN a, float OUT b) {
    CELL
    int plane = blockIdx.z;
    if (plane < 1 || i < 1 || j < 1 || plane >= N - 1 || i >= N - 1 || j >= N - 1) return;
    float total = 0;
    for (int z = -1; z < 2; z++)
        for (int y = -1; y < 2; y++)
            for (int x = -1; x < 2; x++) total += a[at + ((plane + z) * N + y) * N + x];
    b[at + plane * N * N] = total * (1.f / 27);
}

KERNEL accelerate(float IN u, float OUT vx, float OUT vy) {
    CELL
    if (i + 1 < N) vy[at] = 0.95f * vy[at] - 0.05f * (u[at + N] - u[at]);
    if (j + 1 < N) vx[at] = 0.95f * vx[at] - 0.05f * (u[at + 1] - u[at]);
}

KERNEL fill_up(float OUT u, float IN vx, float IN vy) {
    CELL
    float above = i > 0 ? vy[at - N] : 0, left = j > 0 ? vx[at - 1] : 0;
    u[at] -= 0.05f * (1 + u[at]) * (vy[at] - above + vx[at] - left);
}

KERNEL attract(float IN u, float OUT v) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= N) return;
    float x = u[i], y = u[N + i], z = u[2 * N + i], ax = 0, ay = 0, az = 0;
    for (int j = 0; j < N; j++) {
        float dx = u[j] - x, dy = u[N + j] - y, dz = u[2 * N + j] - z;
        float squared = dx * dx + dy * dy + dz * dz + 0.01f, pull = 1 / (squared * sqrtf(squared));
        ax += pull * dx, ay += pull * dy, az += pull * dz;
    }
    v[i] += 1e-7f * ax, v[N + i] += 1e-7f * ay, v[2 * N + i] += 1e-7f * az;
}

KERNEL drift(float OUT u, float IN v) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= N) return;
    for (int axis = 0; axis < 3; axis++) u[axis * N + i] += 0.01f * v[axis * N + i];
}
