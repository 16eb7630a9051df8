// Searches for Wieferich primes: those p for which 2^(p-1) = 1 modulo p^2. Only 1093 and 3511 are known.
// It also counts the primes, and notes near misses, where 2^((p-1)/2) = +-1 + A p with a small A.
//
//     nvcc -O3 wieferich.cu -o wieferich && ./wieferich 4000000000

#include <cstdint>
#include <cstdio>
#include <cstdlib>

#define ROOM 4096

struct Miss {
    uint32_t p;
    int32_t a;
};

__device__ uint32_t power(uint32_t base, uint32_t exponent, uint32_t modulus) {
    uint64_t result = 1;
    for (uint64_t square = base; exponent; exponent >>= 1, square = square * square % modulus)
        if (exponent & 1) result = result * square % modulus;
    return result;
}

// These three bases decide every n below 4,759,123,141 (Jaeschke, 1993).
__device__ bool is_prime(uint32_t n) {
    if (n < 3 || n % 2 == 0) return n == 2;
    const uint32_t bases[] = {2, 7, 61};
    int twos = __ffs(n - 1) - 1;
    for (uint32_t base : bases) {
        if (base % n == 0) continue;
        uint64_t x = power(base, (n - 1) >> twos, n);
        if (x == 1) continue;
        for (int squarings = 1; squarings < twos && x != n - 1; squarings++) x = x * x % n;
        if (x != n - 1) return false;
    }
    return true;
}

// The A of an odd prime, between -p/2 and p/2. A number modulo p^2 is held as low + high p.
__device__ int32_t quotient(uint32_t p) {
    uint64_t low = 1, high = 0;
    for (int bit = 31 - __clz(p / 2); bit >= 0; bit--) {
        high = (2 * (low * high % p) + low * low / p) % p;
        low = low * low % p;
        if (p / 2 >> bit & 1) high = (2 * high + 2 * low / p) % p, low = 2 * low % p;
    }
    if (low != 1) high = (high + 1) % p;
    return high > p / 2 ? (int64_t)high - p : high;
}

__global__ void search(uint64_t first, uint64_t count, int near, unsigned long long *primes, Miss *misses, unsigned *found) {
    uint64_t i = blockIdx.x * (uint64_t)blockDim.x + threadIdx.x;
    if (i >= count || !is_prime(first + i)) return;
    atomicAdd(&primes[i % 256], 1);
    if (first + i == 2) return;
    int32_t a = quotient(first + i);
    if (abs(a) <= near) misses[atomicAdd(found, 1)] = {uint32_t(first + i), a};
    if (a == 0) printf("%u is a Wieferich prime\n", uint32_t(first + i));
}

int main(int argc, char **argv) {
    const uint64_t stop = argc > 1 ? atoll(argv[1]) : 1000000000, span = 1 << 28;
    unsigned long long *primes, total = 0;
    Miss *misses;
    unsigned *found;
    cudaMallocManaged(&primes, 256 * sizeof *primes);
    cudaMallocManaged(&misses, ROOM * sizeof *misses);
    cudaMallocManaged(&found, sizeof *found);
    for (uint64_t first = 0; first < stop; first += span) {
        uint64_t count = stop - first < span ? stop - first : span;
        search<<<(count + 255) / 256, 256>>>(first, count, 10, primes, misses, found);
        cudaDeviceSynchronize();
        for (unsigned n = 0; n < *found; n++) printf("p = %u, A = %d\n", misses[n].p, misses[n].a);
        *found = 0;
    }
    for (int n = 0; n < 256; n++) total += primes[n];
    printf("%llu primes\n", total);
}
