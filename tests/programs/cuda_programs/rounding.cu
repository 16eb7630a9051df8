// With rounding_other.cu and -rdc. Assembled together, the two would have an approximation folded.
#include <cstdio>

__device__ float product(float, float), square_less(float, float), wave(float, int), ratio(float, float);

__global__ void show(float x, float one, int turns) {
    printf("%a %a %a\n", product(x, x) - one, square_less(x, one), wave(7, turns));
    for (int k = 0; k < turns; k++) x = ratio(x, one + k) * x - product(x, 0.3f) / 3 + sqrtf(x * x + one);
    printf("%a\n", x);
}

int main() {
    show<<<1, 1>>>(1 + 0x1p-12f, 1, 5);
    return cudaDeviceSynchronize();
}
