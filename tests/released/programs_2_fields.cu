// The kernels of programs_2_fields.py. Never edit these: stores depend on them.
#include <cassert>
#include <cstdio>

struct Walker {
    unsigned x;
    short visits;
};

__constant__ unsigned multiplier;
__device__ unsigned launches;

__device__ unsigned stir(unsigned x, unsigned by) { return (x * by + 12345u) ^ (x >> 3); }

// A paused thread has a pointer, a local array and shared memory to keep, and may wait at a barrier.
__global__ void walk(Walker* walkers, int step, int rounds, int failing) {
    __shared__ unsigned neighbours[2];
    Walker* mine = walkers + blockIdx.x * blockDim.x + threadIdx.x;
    unsigned recent[4] = {1, 2, 3, 4}, x = mine->x + (unsigned)(mine - walkers);
    for (int half = 0; half < 2; half++) {
        printf("step %d, walker %d: %08x\n", step, (int)(mine - walkers), x);
        neighbours[threadIdx.x] = x;
        __syncthreads();
        for (int n = 0; n < rounds; n++) x = recent[x % 4] = stir(x + recent[(x >> 8) % 4], multiplier);
        x += neighbours[1 - threadIdx.x];
        __syncthreads();
    }
    assert(step != failing);
    mine->x = x, mine->visits++;
    if (mine == walkers) launches++;
}

__global__ void scan(long long first, int count, unsigned* sum, unsigned* hits, unsigned* found) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    unsigned n = first + i, x = stir(n, 77);
    atomicAdd(sum, x % 100);
    if (x % 3 == 0) hits[atomicAdd(found, 1)] = n, printf("%u gives %u\n", n, x);
}

int main() { return 0; }
