// Kernels as people write them, with no thought of pausing. Each takes (out, n), and runs for a time that grows with n.
#include <cooperative_groups.h>
#include <cuda_fp16.h>

namespace cg = cooperative_groups;
typedef unsigned int u32;
typedef unsigned long long u64;
#define KERNEL(name) extern "C" __global__ void name(u64* out, int n)
#define ME (blockIdx.x * blockDim.x + threadIdx.x)

static __device__ u32 mix(u32 x) { return x = (x ^ x >> 15) * 2246822519u, x ^ x >> 13; }

KERNEL(lorenz) {
    double x = 1 + ME * 1e-3, y = 1, z = 20, h = 0.005;
    for (int i = 0; i < n; i++) {
        double a = 10 * (y - x), b = x * (28 - z) - y, c = x * y - 8.0 / 3 * z;
        x += h * a, y += h * b, z += h * c;
    }
    out[ME] = __double_as_longlong(x + y + z);
}

// Products that are used twice, subtracted, and hoisted out of the loop: the assembler decides which are fused.
KERNEL(fusion) {
    float x = 0.3f + ME * 1e-3f, y = 0.1f, k = x * 0.37f;
    for (int i = 0; i < n; i++) {
        float p = x * y, q = x * x, r = y * y;
        y = 2 * p + k - p * 0.9f, x = q - r - 0.73f;
        if (x > 1.5f || y > 1.5f || y < -1.5f) x = k - p * 0.01f, y = 0.1f;
    }
    out[ME] = (u64)__float_as_uint(x) << 32 | __float_as_uint(y);
}

KERNEL(nested) {
    u32 hits = 0;
    for (int a = 0; a < n; a++)
        for (int b = a % 3; b < 4; b++)
            for (int c = b; c < 3 + ME % 5; c++)
                for (int d = a % 7; d > 0; d -= 2) hits = hits * 3 + mix(ME + a * 69069u ^ b << 8 ^ c << 16 ^ d);
    out[ME] = hits;
}

KERNEL(collatz) {
    __shared__ u64 part[1024];
    u64 sum = 0, stride = gridDim.x * blockDim.x;
    for (u64 k = 1 + ME; k < (1 + n / 8) * stride; k += stride)
        for (u64 m = k; m != 1; sum++) m = m & 1 ? 3 * m + 1 : m / 2;
    part[threadIdx.x] = sum;
    __syncthreads();
    for (int s = blockDim.x / 2; s; s /= 2) {
        if (threadIdx.x < s) part[threadIdx.x] += part[threadIdx.x + s];
        __syncthreads();
    }
    if (threadIdx.x == 0) out[blockIdx.x] = part[0];
}

KERNEL(tiles) {
    __shared__ u32 tile[1024];
    u32 sum = ME;
    for (int first = 0; first < 1 + n / 4; first++) {
        tile[threadIdx.x] = mix(sum + first);
        __syncthreads();
        for (int j = 0; j < blockDim.x; j++) sum = sum * 5 + tile[j];
        __syncthreads();
    }
    out[ME] = sum;
}

KERNEL(ring) {
    __shared__ u32 u[1024];
    int t = threadIdx.x;
    u[t] = ME;
    for (int i = 0; i < n; i++) {
        __syncthreads();
        u32 v = mix(u[(t + 1) % blockDim.x]) + u[t];
        __syncthreads();
        u[t] = v;
    }
    out[ME] = u[t];
}

KERNEL(backtracking) {
    u32 stack[12], found = 0;
    int depth = 0;
    for (int round = 0; round < 1 + n / 8; round++)
        for (stack[depth = 0] = 3; depth >= 0;) {
            if (!stack[depth]) depth--;
            else if (found = mix(found + ME + stack[depth]--), depth < 11 && found % 3 == 0) stack[++depth] = 2;
        }
    out[ME] = found;
}

KERNEL(full_shared) {
    __shared__ u32 all[12288];
    for (int i = threadIdx.x; i < 12288; i += 997 * blockDim.x) all[i] = i;
    all[12287 - threadIdx.x] = ME;
    __syncthreads();
    u32 sum = 0;
    for (int i = 0; i < n + threadIdx.x; i++) sum = mix(sum + all[12287 - i % blockDim.x]);
    __syncthreads();
    out[ME] = sum + all[threadIdx.x];
}

KERNEL(dynamic_shared) {
    extern __shared__ u32 cells[];
    __shared__ char odd[7];
    cells[threadIdx.x] = ME;
    if (threadIdx.x < 7) odd[threadIdx.x] = threadIdx.x;
    __syncthreads();
    for (int i = 0; i < n + threadIdx.x % 3; i++) cells[threadIdx.x] = mix(cells[threadIdx.x] + odd[i % 3]);
    __syncthreads();
    out[ME] = cells[blockDim.x - 1 - threadIdx.x];
}

KERNEL(early_return) {
    __shared__ u32 u[1024];
    if (threadIdx.x >= blockDim.x / 2 + 1) return;
    u32 x = ME;
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < n / 3 + threadIdx.x; i++) x = mix(x + i);
        u[threadIdx.x] = x;
        if (threadIdx.x == 1 + round) return;  // What it wrote must outlive it.
        __syncthreads();
        x += u[1 + round];
        __syncthreads();
    }
    out[ME] = x;
}

KERNEL(block_votes) {
    u32 x = ME, votes = 0;
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < n / 4 + threadIdx.x % 4; i++) x = mix(x + i);
        votes = votes * 7 + __syncthreads_count(x & 1) + 2 * __syncthreads_or(x % 5 == 0) + __syncthreads_and(x & 6);
    }
    out[ME] = (u64)votes << 32 | x;
}

KERNEL(shuffles) {
    u32 x = ME;
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < n / 3 + threadIdx.x % 7; i++) x = mix(x + i);
        u32 odd = __ballot_sync(~0u, x & 1);
        if (x & 1) {
            for (int i = 0; i < x % 5; i++) odd += 0, x += 2 * i;
            x += __shfl_sync(odd, x, __ffs(odd) - 1);
        }
        for (int distance = 16; distance; distance /= 2) x = x * 3 + __shfl_xor_sync(~0u, x, distance);
    }
    out[ME] = x;
}

KERNEL(groups) {
    __shared__ u32 u[1024];
    cg::thread_block block = cg::this_thread_block();
    cg::thread_block_tile<8> tile = cg::tiled_partition<8>(block);
    u32 x = ME;
    for (int i = 0; i < n / 2 + tile.meta_group_rank(); i++) x = mix(x) + tile.shfl_down(x, 1), tile.sync();
    u[block.thread_rank()] = x;
    block.sync();
    out[ME] = u[block.size() - 1 - block.thread_rank()];
}

// The last steps of this reduction count on a warp's lanes staying together.
KERNEL(volatile_warp) {
    __shared__ volatile u32 u[1024 + 32];
    u32 x = ME, t = threadIdx.x;
    for (int i = 0; i < n + t % 3 * 40; i++) x = mix(x + i);
    u[t] = x;
    if (t % 32 < 16) u[t] += u[t + 16], u[t] += u[t + 8], u[t] += u[t + 4], u[t] += u[t + 2], u[t] += u[t + 1];
    u32 together = __activemask();
    out[ME] = __shfl_sync(together, t % 32 ? 0 : u[t], 0);
}

KERNEL(lock) {
    volatile u64* counter = out + 1;
    if (threadIdx.x % 32 > 1) return;
    for (bool is_done = false; !is_done;)
        if (atomicCAS(out, 0, 1) == 0) {
            u64 x = *counter;
            for (int i = 0; i < n; i++) x += mix(i + ME);
            *counter = x;
            __threadfence();
            atomicExch(out, 0);
            is_done = true;
        }
}

struct Body {
    double x;
    float v;
    short tag;
    char kind[3];
};

static __device__ __noinline__ u32 short_call(u32 x) { return mix(mix(x) + 1); }

static __device__ __noinline__ Body long_call(Body body, int n, u32* count) {
    for (int i = 0; i < n; i++) body.tag += body.kind[i % 3], body.x += body.v, *count += short_call(i + *count);
    return body;
}

KERNEL(calls) {
    u32 count = ME;
    Body body = {1.0 * ME, 0.5f, -3, {1, 2, 3}};
    body = long_call(long_call(body, n / 2, &count), n / 3, &count);
    out[ME] = (u64)body.x * 1000003 + body.tag * 1009 + count;
}

KERNEL(carries) {
    u32 low = ME, sum = 0;
    asm volatile("add.cc.u32 %0, %0, 0xfffffffe;" : "+r"(low));
#pragma unroll 1
    for (int i = 0; i < n; i++) asm volatile("addc.cc.u32 %0, %0, %1;" : "+r"(sum) : "r"(mix(i + ME)));
    asm volatile("addc.u32 %0, %0, 0;" : "+r"(low));
    asm volatile("sub.cc.u32 %0, %0, 3;" : "+r"(low));
#pragma unroll 1
    for (int i = 0; i < n; i++) asm volatile("subc.cc.u32 %0, %0, %1;" : "+r"(sum) : "r"(mix(i - ME)));
    out[ME] = (u64)low << 32 | sum;
}

KERNEL(halves) {
    __half x = __float2half(0.1f + ME % 64 * 0.01f), one = __float2half(1), r = __float2half(3.9f);
    for (int i = 0; i < n; i++) x = __hsub(one, __hmul(__hmul(r, x), __hsub(one, x)));
    out[ME] = __half_as_ushort(x);
}

KERNEL(library) {
    double x = 1 + ME * 1e-3;
    for (int i = 0; i < n; i++) x = pow(1.5 + sin(1e9 * x), 1.3) + sqrtf(x) / expf(x) - log(2 + x);
    out[ME] = __double_as_longlong(x);
}

__device__ u32 table[5] = {3, 1, 4, 1, 5}, tallies[4096];
__device__ u32* middle = table;
__constant__ u32 weights[4] = {2, 7, 1, 8};

KERNEL(pointers) {
    __shared__ u32 shared[1024];
    static u32 calls[4096];
    u32 local[3] = {ME, 2, 3};
    u32* volatile places[4] = {local + ME % 3, shared + threadIdx.x, tallies + ME % 4096, calls + ME % 4096};
    shared[threadIdx.x] = 0;
    for (int i = 0; i < n; i++) *places[i % 4] = mix(*places[(i + 3) % 4] + middle[i % 5] * weights[i % 4]);
    out[ME] = local[0] + local[1] + local[2] + shared[threadIdx.x] + tallies[ME % 4096] + calls[ME % 4096];
}

KERNEL(jumps) {
    u32 x = ME;
    int i = 0;
    if (x & 1) goto second;
first:
    x = mix(x + i);
second:
    switch (x % 9) {
        case 0: x += 5; break;
        case 1: x ^= 77; break;
        case 2: x *= 3; break;
        case 3: if (++i < n) goto second; break;
        case 4: x = mix(x); break;
        case 5: x -= i; break;
        case 6: x = ~x; break;
    }
    if (++i < n) goto first;
    out[ME] = x;
}

extern "C" __global__ void __launch_bounds__(1024) many_registers(u64* out, int n) {
    u32 x[56];
#pragma unroll
    for (int k = 0; k < 56; k++) x[k] = ME + k;
    for (int i = 0; i < n / 4; i++)
#pragma unroll
        for (int k = 0; k < 56; k++) x[k] = x[k] * 3 + x[(k + 9) % 56];
#pragma unroll
    for (int k = 0; k < 56; k++) out[ME] = out[ME] * 5 + x[k];
}

KERNEL(three_axes) {
    u32 block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x, x = blockIdx.z << 20 | blockIdx.y << 10;
    u32 thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    for (int i = 0; i < n; i++) x = mix(x + i + threadIdx.y + gridDim.z);
    atomicAdd(out + (block * blockDim.x * blockDim.y * blockDim.z + thread) % 4096, x);
}

KERNEL(no_loop) { atomicAdd(out + ME % 4096, mix(ME + n)); }

KERNEL(monotonic_clock) {
    long long last = clock64();
    u64 rises = 0;
    for (int i = 0; i < n; i++) {
        long long now = clock64();
        rises += now > last && now - last < 10000000000, last = now;
    }
    out[ME] = rises;
}

#if __CUDA_ARCH__ >= 800
KERNEL(async_copies) {
    __shared__ u64 staged[1024];
    u64 x = out[ME] = ME;
    __threadfence();
    u32 to = __cvta_generic_to_shared(staged + threadIdx.x);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(to), "l"(out + ME) : "memory");
    for (int i = 0; i < n; i++) x = mix(x + i);
    asm volatile("cp.async.wait_all;" ::: "memory");
    out[ME] = x + staged[threadIdx.x];
}
#endif

#ifdef WITH_CURAND
#include <curand_kernel.h>
KERNEL(random_walk) {
    curandState state;
    curand_init(7, ME, 0, &state);
    double x = 0;
    for (int i = 0; i < n; i++) x += curand_normal(&state) * curand_uniform_double(&state);
    out[ME] = __double_as_longlong(x);
}
#endif
