// The jobs of workloads/ordinary.py. N is the side, and each thread of a stencil takes ROWS cells.
// A block is 64 cells wide, and 4 threads high.

extern "C" __global__ void heat(const float *__restrict__ a, float *__restrict__ b) {
    int j = blockIdx.x * 64 + threadIdx.x, top = (blockIdx.y * 4 + threadIdx.y) * ROWS;
#pragma unroll
    for (int i = top; i < top + ROWS; i++) {
        int at = i * N + j;
        if (i > 0 && j > 0 && i < N - 1 && j < N - 1) b[at] = 0.25f * (a[at - N] + a[at + N] + a[at - 1] + a[at + 1]);
    }
}

#if N <= 1024
extern "C" __global__ void heat_3d(const float *__restrict__ a, float *__restrict__ b) {
    int k = blockIdx.x * 64 + threadIdx.x, j = blockIdx.y * 4 + threadIdx.y, top = blockIdx.z * ROWS;
    if (j < 1 || k < 1 || j >= N - 1 || k >= N - 1) return;
#pragma unroll
    for (int i = top; i < top + ROWS; i++) {
        int at = (i * N + j) * N + k;
        if (i > 0 && i < N - 1)
            b[at] = (1.0f / 6) * (a[at - N * N] + a[at + N * N] + a[at - N] + a[at + N] + a[at - 1] + a[at + 1]);
    }
}
#endif

#if N <= 8192
extern "C" __global__ void lattice_boltzmann(const float *__restrict__ a, float *__restrict__ b) {
    const int across[] = {0, 1, 0, -1, 0, 1, -1, -1, 1}, down[] = {0, 0, 1, 0, -1, 1, 1, -1, -1};
    int j = blockIdx.x * 64 + threadIdx.x, top = (blockIdx.y * 4 + threadIdx.y) * ROWS;
    for (int i = top; i < top + ROWS; i++) {
        float f[9], density = 0;
#pragma unroll
        for (int q = 0; q < 9; q++) density += f[q] = a[(q * N + ((i - down[q]) & (N - 1))) * N + ((j - across[q]) & (N - 1))];
        float ux = (f[1] - f[3] + f[5] - f[6] - f[7] + f[8]) / density, uy = (f[2] - f[4] + f[5] + f[6] - f[7] - f[8]) / density;
#pragma unroll
        for (int q = 0; q < 9; q++) {
            float weight = q == 0 ? 4.0f / 9 : q < 5 ? 1.0f / 9 : 1.0f / 36, speed = across[q] * ux + down[q] * uy;
            float equilibrium = weight * density * (1 + 3 * speed + 4.5f * speed * speed - 1.5f * (ux * ux + uy * uy));
            b[(q * N + i) * N + j] = f[q] + 1.2f * (equilibrium - f[q]);
        }
    }
}
#endif

__device__ bool is_wanted(unsigned long long seed) {
    const unsigned long long mask = (1ull << 48) - 1, a = (seed * 0x5DEECE66D + 11) & mask;
    return a >> 36 == 1234 && ((a * 0x5DEECE66D + 11) & mask) >> 36 == 99;
}

extern "C" __global__ void one_range(unsigned long long *found) {
    const long long first = blockIdx.y * (long long)N;
#pragma unroll 8
    for (int i = blockIdx.x * 256 + threadIdx.x; i < N; i += 256 * 256)
        if (is_wanted(first + i)) atomicAdd(found, 1);
}

extern "C" __global__ void nested(unsigned long long *found) {
    const long long i = blockIdx.y, j = blockIdx.x * 256 + threadIdx.x;
    if (j >= N) return;
#pragma unroll 8
    for (int k = 0; k < N; k++)
        if (is_wanted(i * 1000003 + j * 1009 + k)) atomicAdd(found, 1);
}

// These two have a thread for each item of their outer ranges, and no tuning.

extern "C" __global__ void four_ranges(unsigned long long *found) {
    const int a = blockIdx.z, b = blockIdx.y * blockDim.y + threadIdx.y, c = blockIdx.x * blockDim.x + threadIdx.x;
    if (b >= N || c >= N) return;
    for (int d = 0; d < N; d++)
        if (a * a + b * b + c * c == d * d) atomicAdd(found, 1);
}

extern "C" __global__ void mandelbrot(unsigned long long *found) {
    const int row = blockIdx.y * blockDim.y + threadIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= N || column >= N) return;
    const double real = -2 + 3.0 * column / N, imaginary = -1.5 + 3.0 * row / N;
    double x = 0, y = 0;
    for (int turn = 0; turn < STEPS; turn++) {
        const double next = x * x - y * y + real;
        y = 2 * x * y + imaginary, x = next;
        if (x * x + y * y > 4) return;
    }
    atomicAdd(found, 1);
}
