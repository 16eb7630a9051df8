// The kernels of programs_3_kernels.py. Never edit these: stores depend on them.
#include <cooperative_groups.h>
#include <cstdio>

__constant__ unsigned multiplier;
__device__ unsigned launches = 100;

// Its loops are nested, follow each other and may be passed by, which the share done of a launch must know.
__global__ void stir(unsigned* x, int outer, int inner) {
    extern __shared__ unsigned first[];
    unsigned me = blockIdx.y * gridDim.x + blockIdx.x, value = first[0] = x[me];
    for (int i = 0; i < outer; i++) {
        for (int j = 0; j < inner + i; j++) value = (value * multiplier + j) ^ (value >> 3);
        for (int j = i; j < inner; j++) value = (value * 5 + i) ^ (value >> 7);
    }
    x[me] = value + first[0];
    printf("%u has %u\n", me, x[me]);
    if (!me) launches++;
}

__device__ __noinline__ unsigned descend(unsigned value, int depth, int turns) {
    if (depth) return descend(value + 1, depth - 1, turns) % 1000 + value;
    for (int n = 0; n < turns; n++) value = (value * 9 + n) ^ (value >> 5);
    return value;
}

// A paused thread has a stack and a part of the heap, and other blocks wait for it.
__global__ void meet(unsigned* x, int turns) {
    unsigned* kept = new unsigned(x[1 - blockIdx.x]);
    unsigned value = descend(x[blockIdx.x], 2, turns * blockIdx.x);
    cooperative_groups::this_grid().sync();
    x[blockIdx.x] = value ^ *kept;
    delete kept;
}

__global__ void scan(long long first, int count, unsigned* sum, unsigned* hits, unsigned* found) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    unsigned n = first + i, value = n;
    printf("%u begins\n", n);
    for (int turn = 0; turn < 20000; turn++) value = (value * multiplier + turn) ^ (value >> 3);
    atomicAdd(sum, value % 100);
    if (n % 2) hits[atomicAdd(found, 1)] = n;
}
