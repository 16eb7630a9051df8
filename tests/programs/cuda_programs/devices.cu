// A thread for each device. It prints what it reads of them, and so is compared with its native run where there is one.
#include <thread>
#include <vector>

#include "checking.h"

__device__ unsigned seed = 1;

__global__ void work(unsigned* cells, unsigned turns) {
    __shared__ unsigned first;
    if (!threadIdx.x) first = seed;
    __syncthreads();
    cells[threadIdx.x] = churn(first + threadIdx.x, turns);
}

void describe() {
    cudaDeviceProp p;
    cudaFuncAttributes a;
    int blocks, least_grid, block;
    OK(cudaGetDeviceProperties(&p, 0));
    printf("%s %d.%d, %d multiprocessors of %d threads\n", p.name, p.major, p.minor, p.multiProcessorCount,
           p.maxThreadsPerMultiProcessor);
    printf("%zu %zu %d %d %d\n", p.totalGlobalMem, p.sharedMemPerBlockOptin, p.maxThreadsDim[2], p.warpSize, p.l2CacheSize);
    OK(cudaFuncGetAttributes(&a, work));
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, work, 256, 20000));
    OK(cudaOccupancyMaxPotentialBlockSize(&least_grid, &block, work));
    printf("%d %zu %d %d: %d, %d of %d\n", a.numRegs, a.sharedSizeBytes, a.ptxVersion, a.maxDynamicSharedSizeBytes, blocks,
           least_grid, block);
}

int main(int, char** arguments) {
    int count;
    unsigned turns = atoi(arguments[1]), found[2];
    describe();
    say("described");
    OK(cudaGetDeviceCount(&count));
    std::vector<unsigned*> cells(count);
    std::vector<std::thread> threads;
    for (int device = 0; device < count; device++) {
        threads.emplace_back([&, device] {
            unsigned own = 10 * device;
            OK(cudaSetDevice(device));
            OK(cudaMalloc(&cells[device], 8));
            if (device) OK(cudaMemcpyToSymbol(seed, &own, 4));
            work<<<1, 2>>>(cells[device], turns);
            OK(cudaStreamSynchronize(0));
        });
    }
    for (auto& thread : threads) thread.join();
    for (int device = 0; device < count; device++) {
        if (device) OK(cudaMemcpyPeer(cells[0], 0, cells[device], device, 8));
        OK(cudaMemcpy(found, cells[0], 8, cudaMemcpyDeviceToHost));
        EXPECT(found[1] == churn((device ? 10 * device : 1) + 1, turns));
    }
    printf("%d devices\n", count);
}
