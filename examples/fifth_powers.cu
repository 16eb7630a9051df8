// Looks for four fifth powers whose sum is a fifth power, which Euler conjectured there are not.
// Lander and Parkin found 27, 84, 110, 133 and 144 (Bull. Amer. Math. Soc. 72, 1079, 1966).
//
//     nvcc -O3 fifth_powers.cu -o fifth_powers && ./fifth_powers
//
// This is an ordinary program, with one launch that takes over a minute on an H100. It knows nothing of Slicewise.

#include <cinttypes>
#include <cstdio>
#include <vector>

#define LIMIT 5600  // The greatest e. Its fifth power must fit in 64 bits, so at most 7131.

const int BLOCKS = 2048, THREADS = 128;

__global__ void search(const uint64_t* __restrict__ power, unsigned* found) {
    for (int pair = blockIdx.x * blockDim.x + threadIdx.x; pair < LIMIT * LIMIT; pair += gridDim.x * blockDim.x) {
        int e = 1 + pair / LIMIT, d = 1 + pair % LIMIT;
        for (int c = 1; c <= d && d < e && power[c] + power[d] < power[e]; c++) {
            uint64_t rest = power[e] - power[d] - power[c];
            for (int a = 1, b = c; a <= b;) {
                uint64_t sum = power[a] + power[b];
                if (sum == rest) {
                    printf("%d^5 + %d^5 + %d^5 + %d^5 = %d^5 = %" PRIu64 "\n", a, b, c, d, e, power[e]);
                    atomicAdd(found, 1);
                }
                if (sum < rest) a++;
                else b--;
            }
        }
    }
}

int main() {
    std::vector<uint64_t> powers;
    for (uint64_t n = 0; n <= LIMIT; n++) powers.push_back(n * n * n * n * n);
    uint64_t* power;
    unsigned *found, count;
    cudaMalloc(&power, powers.size() * sizeof(uint64_t));
    cudaMalloc(&found, sizeof count);
    cudaMemcpy(power, powers.data(), powers.size() * sizeof(uint64_t), cudaMemcpyHostToDevice);
    cudaMemset(found, 0, sizeof count);
    search<<<BLOCKS, THREADS>>>(power, found);
    if (cudaMemcpy(&count, found, sizeof count, cudaMemcpyDeviceToHost) != cudaSuccess) return 1;
    fprintf(stderr, "%u found\n", count);
}
