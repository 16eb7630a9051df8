#pragma once
#include <cstdint>
#include <cstdio>

__constant__ uint8_t sbox[4] = {3, 0, 2, 1};
__constant__ int set_by_main;
__device__ int counter = 1;

namespace hashes {
template <typename T>
__host__ __device__ T fnv(const unsigned char *bytes, int count) {
    T hash = 0xcbf29ce484222325ull;
    for (int n = 0; n < count; n++) hash = (hash ^ bytes[n]) * 0x100000001b3ull;
    return hash;
}
}

__device__ inline void divide(uint32_t a, const uint32_t &b, uint32_t &quotient, uint32_t *rest) { quotient = a / b, *rest = a % b; }
__device__ inline int8_t negated(int8_t x) { return -x; }
__device__ inline bool is_odd(long long x) { return sbox[x & 3] < 2; }
__device__ inline float spring(float x, double k) { return -k * x; }
__device__ __noinline__ double weigh(double *table, int n) { return table[n] * 2; }
__device__ __noinline__ void scale(double *table) { table[1] *= 2; }
__device__ inline void step(double *x) { scale(x - 1); }

__device__ inline int unset(int x) { return x + set_by_main; }
__device__ inline int counted(int x) { return x + counter++; }
__device__ inline int whose(int x) { return x + threadIdx.x; }
__device__ inline int together(int x) { return __shfl_xor_sync(~0u, x, 1); }
__device__ inline float first(float2 pair) { return pair.x; }

__device__ int seed = 1, *pointer = &seed;
__device__ inline int through(int x) { return *pointer += x; }
__device__ inline unsigned when(unsigned x) { asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(x)); return x; }

__device__ inline void deposit(float *x) { atomicAdd(x, 0.1f); }
__device__ inline void find(const double (&table)[7], long long *place) {
    const double *at = table;
    while (*at < 1) at++;
    *place = at - table;
}
