// The integer workloads as a CUDA C programmer would write them: one launch, no clock, no checkpoints.
typedef unsigned long long u64;
typedef unsigned __int128 u128;

#define EACH(i, count) \
    for (u64 i = blockIdx.x * (u64)blockDim.x + threadIdx.x; i < count; i += (u64)gridDim.x * blockDim.x)

__device__ int trailing_zeros(u64 x) { return __popcll(~x & (x - 1)); }

// Each thread leaves its longest delay and its highest peak in `best`, each with its n.
extern "C" __global__ void collatz(u64 start, u64 count, u64 *delays, u64 *best) {
    __shared__ unsigned bins[2560];
    for (int i = threadIdx.x; i < 2560; i += blockDim.x) bins[i] = 0;
    __syncthreads();
    int longest = -1;
    u128 highest = 0;
    u64 longest_n = 0, highest_n = 0;
    EACH(i, count) {
        u64 n = start + i, narrow = n;
        int delay = trailing_zeros(n);
        u64 x = n >> delay;
        while (x > 1 && x <= (~0ull - 1) / 3) {
            x = 3 * x + 1;
            narrow = max(narrow, x);
            int halvings = trailing_zeros(x);
            x >>= halvings;
            delay += 1 + halvings;
        }
        u128 peak = narrow;
        for (u128 wide = x; wide != 1; delay++) {
            wide = wide & 1 ? 3 * wide + 1 : wide >> 1;
            if (wide > peak) peak = wide;
        }
        atomicAdd(&bins[delay], 1);
        if (delay > longest) longest = delay, longest_n = n;
        if (peak > highest) highest = peak, highest_n = n;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < 2560; i += blockDim.x)
        if (bins[i]) atomicAdd(&delays[i], (u64)bins[i]);
    u64 *mine = best + 5 * (blockIdx.x * (u64)blockDim.x + threadIdx.x);
    mine[0] = longest, mine[1] = longest_n, mine[2] = highest >> 64, mine[3] = highest, mine[4] = highest_n;
}

struct Ring {
    u64 n, inverse, one;
    __device__ Ring(u64 n) : n(n), inverse(3 * n ^ 2), one(-n % n) {
        for (int i = 0; i < 4; i++) inverse *= 2 - n * inverse;
    }
    __device__ u64 minus(u64 a, u64 b) const { return (long long)(a - b) < 0 ? a - b + n : a - b; }
    __device__ u64 plus(u64 a, u64 b) const { return minus(a + b, n); }
    __device__ u64 times(u64 a, u64 b) const { return minus(__umul64hi(a, b), __umul64hi(a * b * inverse, n)); }
};

__device__ int jacobi(u64 top, u64 n) {
    int sign = 1;
    while (top) {
        int twos = trailing_zeros(top);
        top >>= twos;
        if (twos & 1 && (n ^ n >> 1) & 2) sign = -sign;
        if (top & n & 2) sign = -sign;
        u64 rest = n % top;
        n = top, top = rest;
    }
    return n == 1 ? sign : 0;
}

__device__ bool lucas(const Ring &r) {
    u64 two = r.plus(r.one, r.one), p = r.plus(two, r.one);
    for (u64 number = 3;; number++, p = r.plus(p, r.one)) {
        int symbol = jacobi(number * number - 4, r.n);
        if (symbol == 0) return false;
        if (symbol == -1) break;
    }
    int twos = trailing_zeros(r.n + 1);
    u64 odd = (r.n + 1) >> twos, v = two, next = p;
    for (int bit = 63 - __clzll(odd); bit >= 0; bit--) {
        bool set = odd >> bit & 1;
        u64 chosen = set ? next : v;
        u64 mixed = r.minus(r.times(v, next), p), squared = r.minus(r.times(chosen, chosen), two);
        v = set ? mixed : squared, next = set ? squared : mixed;
    }
    if ((v == two && next == p) || (v == r.n - two && next == r.n - p)) return true;
    for (int i = 0; i < twos - 1; i++, v = r.minus(r.times(v, v), two))
        if (v == 0) return true;
    return false;
}

extern "C" __global__ void pseudoprimes(u64 start, u64 count, u64 *total, u64 *found) {
    EACH(i, count) {
        u64 n = start + 2 * i;
        if (n < 341) continue;
        Ring r(n);
        int twos = trailing_zeros(n - 1);
        u64 x = r.one;
        bool strong = false;
        for (int bit = 63 - __clzll(n - 1); bit > 0; bit--) {
            u64 doubled = r.plus(x, x);
            x = r.times(x, n >> bit & 1 ? doubled : x);
            if (bit <= twos) strong |= x == n - r.one || (bit == twos && x == r.one);
        }
        if (r.times(x, x) == r.one && !(strong && lucas(r))) found[atomicAdd(total, 1ull)] = n;
    }
}
