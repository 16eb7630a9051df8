// With apart_other.cu and -rdc. The two share a variable and a function, and each has its own of the same names.
#include <cstdio>

extern __device__ int counter;
__device__ int twice(int);
void other();

static __device__ int mine = 3;
static __noinline__ __device__ int helper(int x) { return x + mine; }
__global__ void show() { printf("a %d\n", twice(helper(counter++))); }

int main() {
    show<<<1, 1>>>();
    other();
    show<<<1, 1>>>();
    return cudaDeviceSynchronize();
}
