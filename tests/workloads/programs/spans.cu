#include <cstdio>

__constant__ unsigned modulus;
__device__ unsigned calls;

__device__ unsigned stir(unsigned x, int turns) {
    for (int n = 0; n < turns; n++) x = x * 1664525u + 1013904223u;
    return x >> 8;
}

// It has no bound on its records, and with WHOLE_BLOCKS none on its items.
__global__ void scan(long long first, int count, int turns, int *sum, float *mass, int *least, double *greatest,
                     unsigned *digits, long long *items, unsigned *values, unsigned *found) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
#ifndef WHOLE_BLOCKS
    if (i >= count) return;
#endif
    long long item = first + 3 * i;
    if (item == FAILING) __trap();
    unsigned value = stir(item, turns);
    atomicAdd(&sum[i % 2], (int)(value % 1000) - 500);
    mass[i] = value / 7.0f;
    atomicMin(least, value);
    greatest[i] = -(double)value;
    atomicAdd(&digits[value % 10], 1);
    atomicAdd(&calls, 1);
    if (value % modulus == 0) {
        unsigned row = atomicAdd(found, 1);
        items[row] = item, values[row] = value;
    }
    if (value % 16 == 1) printf("%lld gives %u\n", item, value);
}

int main() { return 0; }
