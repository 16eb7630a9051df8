// With rounding_other.cu and -rdc. Assembled together, a product could fuse across a call, and a sine could be folded.
#include <cstdio>

__device__ float product(float, float), square_less(float, float), wave(float), ratio(float, float);

__global__ void show(float x, float one, int turns) {
    printf("%a %a %a\n", product(x, x) - one, square_less(x, one), wave(7));
    for (int k = 0; k < turns; k++) x = ratio(x, one + k) * x - product(x, 0.3f) / 3 + sqrtf(x * x + one);
    printf("%a\n", x);
}

int main() {
    show<<<1, 1>>>(1 + 0x1p-12f, 1, 5);
    return cudaDeviceSynchronize();
}
