#include <cstdio>

__device__ int counter = 5;
static __device__ int mine = 7;
static __noinline__ __device__ int helper(int x) { return x * mine; }
__device__ int twice(int x) { return 2 * helper(x); }

static __global__ void show() { printf("b %d\n", counter += 10); }
void other() { show<<<1, 1>>>(); }
