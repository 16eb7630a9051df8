// Streams that wait for each other, for the host, and for flags. Run one after another, none of these would end.
#include <thread>

#include "checking.h"

__global__ void pass_on(volatile int* awaited, volatile int* raised) {
    while (!*awaited) {}
    *raised = *awaited + 1;
}

__global__ void append(unsigned* cell, unsigned digit) { *cell = *cell * 10 + digit; }

void flags() {
    int* flags;
    OK(cudaMallocHost(&flags, 16));
    memset(flags, 0, 16);
    cudaStream_t first, second;
    cudaEvent_t began, ended;
    OK(cudaStreamCreate(&first));
    OK(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
    OK(cudaEventCreate(&began));
    OK(cudaEventCreate(&ended));
    OK(cudaEventRecord(began, first));
    pass_on<<<1, 1, 0, first>>>(flags + 1, flags + 2);
    pass_on<<<1, 1, 0, second>>>(flags, flags + 1);
    OK(cudaEventRecord(ended, first));
    float milliseconds;
    GIVES(cudaErrorNotReady, cudaStreamQuery(first));
    GIVES(cudaErrorNotReady, cudaEventElapsedTime(&milliseconds, began, ended));
    OK(cudaGetLastError());
    std::thread waiter([&] { OK(cudaEventSynchronize(ended)); });
    say("waiting");
    std::this_thread::sleep_for(std::chrono::milliseconds(400));
    GIVES(cudaErrorNotReady, cudaEventQuery(ended));
    *(volatile int*)flags = 5;
    waiter.join();
    OK(cudaEventElapsedTime(&milliseconds, began, ended));
    EXPECT(flags[2] == 7 && milliseconds > 0);
    OK(cudaStreamDestroy(first));
}

void order() {
    unsigned* cell;
    OK(cudaMallocHost(&cell, 4));
    *cell = 0;
    cudaStream_t blocking, free_running;
    cudaEvent_t event;
    OK(cudaStreamCreate(&blocking));
    OK(cudaStreamCreateWithFlags(&free_running, cudaStreamNonBlocking));
    OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    append<<<1, 1, 0, blocking>>>(cell, 1);
    OK(cudaLaunchHostFunc(blocking, [](void* cell) { *(unsigned*)cell = *(unsigned*)cell * 10 + 2; }, cell));
    append<<<1, 1, 0, cudaStreamLegacy>>>(cell, 3);
    auto callback = [](cudaStream_t, cudaError_t status, void* cell) { *(unsigned*)cell = *(unsigned*)cell * 10 + 4 + status; };
    OK(cudaStreamAddCallback(cudaStreamPerThread, callback, cell, 0));
    OK(cudaEventRecord(event, cudaStreamPerThread));
    OK(cudaStreamWaitEvent(free_running, event));
    append<<<1, 1, 0, free_running>>>(cell, 5);
    OK(cudaStreamDestroy(free_running));
    OK(cudaDeviceSynchronize());
    printf("%u\n", *cell);
}

void many(int count) {
    unsigned *cell, found, expected = 0;
    OK(cudaMalloc(&cell, 4));
    OK(cudaMemset(cell, 0, 4));
    for (int n = 0; n < count; n++) append<<<1, 1>>>(cell, n), expected = expected * 10 + n;
    OK(cudaMemcpy(&found, cell, 4, cudaMemcpyDeviceToHost));
    EXPECT(found == expected);
}

int main(int count, char** arguments) {
    cudaFuncAttributes unused;  // CUDA would else load a kernel while another runs, and wait for that.
    OK(cudaFuncGetAttributes(&unused, pass_on));
    flags();
    order();
    many(atoi(arguments[1]));
    say("done");
}
