// Each program checks itself against the host's arithmetic and CUDA's documented errors, so it passes natively too.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <cstring>

#define EXPECT(condition) \
    if (!(condition)) printf("line %d: not %s\n", __LINE__, #condition)
#define GIVES(status, ...) \
    if (cudaError_t got = (__VA_ARGS__); got != status) printf("line %d: %s\n", __LINE__, cudaGetErrorName(got))
#define OK(...) GIVES(cudaSuccess, __VA_ARGS__)
#define FAILS(status, ...)      \
    GIVES(status, __VA_ARGS__); \
    GIVES(status, cudaGetLastError())

__host__ __device__ inline unsigned churn(unsigned x, unsigned turns) {
#pragma unroll 1
    for (unsigned n = 0; n < turns; n++) x = x * 1664525u + 1013904223u + (x >> 7);
    return x;
}

inline void say(const char* text) {
    puts(text);
    fflush(stdout);
}
