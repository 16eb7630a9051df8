// A whole program, as written for format 3. Never edit it: stores depend on it.
// While its long launch runs, it holds one of each thing that CUDA can give it, and work of each kind waits.
#include <cstdio>
#include <cstdlib>

__constant__ unsigned factor;
__managed__ unsigned launches;
alignas(4096) unsigned registered[1024];

__global__ void add_up(unsigned* cell, unsigned count) {
    unsigned sum = 0;
    for (unsigned n = 0; n < count; n++) sum = sum * factor + n;
    printf("%u\n", sum);
    *cell = sum, launches++;
}

__global__ void use_the_heap() { free(malloc(8)); }

int main() {
    int warp;
    unsigned three = 3, *on_device, *brief, *pinned;
    void* address;
    cudaStream_t stream, other;
    cudaEvent_t first, second;
    cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync);
    cudaDeviceSetLimit(cudaLimitMallocHeapSize, 1 << 16);
    cudaDeviceGetAttribute(&warp, cudaDevAttrWarpSize, 0);
    cudaFuncSetAttribute(add_up, cudaFuncAttributeMaxDynamicSharedMemorySize, 1024);
    cudaMemcpyToSymbol(factor, &three, 4);
    cudaGetSymbolAddress(&address, factor);
    cudaMalloc(&on_device, 64);
    cudaHostAlloc(&pinned, 8, cudaHostAllocMapped);
    cudaHostRegister(registered, sizeof registered, 0);
    cudaStreamCreateWithPriority(&stream, cudaStreamDefault, -1);
    cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&first, cudaEventBlockingSync);
    cudaEventCreate(&second);
    cudaMallocAsync(&brief, 4, stream);

    use_the_heap<<<1, 1, 0, stream>>>();
    add_up<<<1, 1, 0, stream>>>(brief, 600);
    cudaEventRecord(first, stream);
    cudaEventSynchronize(first);
    fprintf(stderr, "%s\n", getenv("TZ") ? "some zone" : "no zone");

    add_up<<<1, 1, 0, stream>>>(on_device, 300000);
    cudaMemcpy2DAsync(on_device + 1, 16, on_device, 32, 4, 2, cudaMemcpyDeviceToDevice, stream);
    cudaMemsetAsync(on_device + 2, 1, 4, stream);
    cudaMemcpyAsync(on_device + 3, &three, 4, cudaMemcpyHostToDevice, stream);
    add_up<<<1, 1, 0, stream>>>(brief, 900);
    cudaFreeAsync(brief, stream);
    cudaEventRecord(second, stream);
    cudaStreamWaitEvent(other, second);
    cudaLaunchHostFunc(other, [](void* cell) { *(unsigned*)cell = 7; }, pinned);
    cudaMemcpyAsync(registered, on_device, 16, cudaMemcpyDeviceToHost, other);
    cudaError_t status = cudaDeviceSynchronize();
    printf("%u %x %u %u %u %d\n", registered[1], registered[2], registered[3], *pinned, launches, warp);
    fprintf(stderr, "%s\n", cudaGetErrorString(status));
}
