// Kernels for a host that decides at each launch what comes next.
#include <cassert>
#include <cstdio>

__constant__ unsigned multiplier;
__device__ unsigned launches = 100;

__global__ void stir(unsigned* x, int rounds, unsigned salt) {
    unsigned me = blockIdx.x * blockDim.x + threadIdx.x, value = x[me] + salt;
    for (int i = 0; i < rounds; i++) value = (value * multiplier + 12345) ^ (value >> 3);
    x[me] = value;
    printf("%u has %u\n", me, value);
    if (!me) launches++;
}

__global__ void halve(unsigned* left) { left[0] /= 2; }

__global__ void add_to(unsigned* x, unsigned amount) { x[blockIdx.y * gridDim.x + blockIdx.x] += amount; }

__global__ void gather(unsigned* to, unsigned** rows) { to[threadIdx.x] = rows[threadIdx.x][1]; }

__global__ void insist(unsigned* x) { assert(x[0] == 1); }
