// A whole program, as written for format 3. Never edit it: a store depends on it.
#include <cstdio>
#include <initializer_list>

__global__ void add_up(unsigned count) {
    unsigned sum = 0;
    for (unsigned n = 0; n < count; n++) sum = sum * 3 + n;
    printf("%u\n", sum);
}

int main() {
    for (unsigned count : {90000, 60000}) add_up<<<1, 1>>>(count);
    fprintf(stderr, "%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
