// Errors, each at the call at which CUDA gives it. With an argument, it does what cannot be resumed.
#include <dlfcn.h>

#include <cassert>

#include "checking.h"

__device__ int kept = 3;

__global__ void __launch_bounds__(64) store(int* to, int value) {
    assert(value >= 0);
    *to = value + kept;
}

__global__ void count_with_the_host(int* cell) { atomicAdd_system(cell, 1); }

int misbehave(const char* how) {
    int *own = (int*)malloc(4), *seen;
    if (!strcmp(how, "pointer")) store<<<1, 1>>>(own, 1);
    if (!strcmp(how, "wild")) store<<<1, 1>>>(0, 1);
    if (!strcmp(how, "registered")) cudaHostRegister(own, 4, cudaHostRegisterMapped), cudaHostGetDevicePointer(&seen, own, 0);
    if (!strcmp(how, "managed")) cudaMallocManaged(&seen, 4), count_with_the_host<<<1, 1>>>(seen);
    if (!strcmp(how, "driver")) ((int (*)(int))dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit"))(0);
    if (!strcmp(how, "unwaited")) return cudaMalloc(&seen, 4), store<<<1, 1>>>(seen, -1), 0;
    return cudaDeviceSynchronize();
}

int main(int count, char** arguments) {
    if (count > 1) return misbehave(arguments[1]);
    int *cell, found = 0, devices;
    void* other;
    cudaError_t bad_shape = CUDART_VERSION < 13000 ? cudaErrorInvalidConfiguration : cudaErrorInvalidValue;
    OK(cudaMalloc(&cell, 4));
    OK(cudaGetDeviceCount(&devices));
    FAILS(cudaErrorInvalidDevice, cudaSetDevice(devices));
    FAILS(cudaErrorMemoryAllocation, cudaMalloc(&other, 1ull << 46));
    FAILS(cudaErrorInvalidValue, cudaFree(cell + 1));
    FAILS(cudaErrorInvalidValue, cudaFree(&found));
    FAILS(cudaErrorInvalidValue, cudaMemcpy(cell, &other, 8, cudaMemcpyHostToDevice));
    FAILS(cudaErrorInvalidValue, cudaMemcpy(&found, cell, 4, cudaMemcpyHostToDevice));
    FAILS(cudaErrorInvalidValue, cudaMemcpy(0, cell, 4, cudaMemcpyDeviceToHost));
    FAILS(cudaErrorInvalidValue, cudaMemset(&found, 0, 4));
    FAILS(cudaErrorInvalidMemcpyDirection, cudaMemcpy(&found, cell, 4, (cudaMemcpyKind)9));
    FAILS(cudaErrorInvalidSymbol, cudaMemcpyToSymbol(found, &found, 4));
    FAILS(cudaErrorInvalidValue, cudaMemcpyToSymbol(kept, &found, 4, 4));
    OK(cudaMemcpy(0, 0, 0, cudaMemcpyDeviceToHost));
    store<<<1, 1>>>(cell, 1);
    OK(cudaGetLastError());
    GIVES(bad_shape, store<<<0, 1>>>(cell, 2), cudaPeekAtLastError());
    GIVES(bad_shape, cudaGetLastError());
    GIVES(bad_shape, store<<<dim3(1, 65536), 1>>>(cell, 2), cudaGetLastError());
    GIVES(bad_shape, store<<<1, 2048>>>(cell, 2), cudaGetLastError());
    GIVES(cudaErrorInvalidValue, store<<<1, 128>>>(cell, 2), cudaGetLastError());
    GIVES(cudaErrorInvalidValue, store<<<1, 1, 50000>>>(cell, 2), cudaGetLastError());
    OK(cudaMemcpy(&found, cell, 4, cudaMemcpyDeviceToHost));
    EXPECT(found == 4);
    OK(cudaFuncSetAttribute(store, cudaFuncAttributeMaxDynamicSharedMemorySize, 50000));
    OK(store<<<1, 1, 50000>>>(cell, 2), cudaGetLastError());

    OK(cudaMemcpyToSymbol(kept, &found, 4));
    OK(cudaDeviceReset());
    say("reset");
    OK(cudaMalloc(&cell, 4));
    store<<<1, 1>>>(cell, 10);
    OK(cudaMemcpy(&found, cell, 4, cudaMemcpyDeviceToHost));
    EXPECT(found == 13);

    OK(store<<<1, 1>>>(cell, -1), cudaGetLastError());
    FAILS(cudaErrorAssert, cudaDeviceSynchronize());
    say("failed");
    OK(cudaGetLastError());
    FAILS(cudaErrorAssert, cudaMalloc(&other, 4));
    FAILS(cudaErrorAssert, cudaMemcpy(&found, cell, 4, cudaMemcpyDeviceToHost));
    GIVES(cudaErrorAssert, store<<<1, 1>>>(cell, 1), cudaGetLastError());
    printf("%s: %s\n", cudaGetErrorName(cudaErrorAssert), cudaGetErrorString(cudaErrorAssert));
}
