// Brief launches, each followed by some way of waiting for it or of building on it. With an argument, the last is wild.
#include "checking.h"

__global__ void step(unsigned* cell, unsigned digit) { *cell = *cell * 10 + digit; }

int main(int count, char**) {
    unsigned *cell, *pinned, found;
    cudaEvent_t event;
    OK(cudaMalloc(&cell, 4));
    OK(cudaMallocHost(&pinned, 4));
    OK(cudaEventCreate(&event));
    for (unsigned turn = 0; turn < 20; turn++) {
        OK(cudaMemcpy(cell, &turn, 4, cudaMemcpyHostToDevice));
        step<<<1, 1>>>(cell, 1);
        step<<<1, 1>>>(cell, 2);
        OK(cudaMemcpy(&found, cell, 4, cudaMemcpyDeviceToHost));
        EXPECT(found == turn * 100 + 12);

        step<<<1, 1>>>(pinned, 3);
        OK(cudaMemsetAsync(pinned, 0, 4));
        step<<<1, 1>>>(pinned, 4);
        OK(cudaEventRecord(event));
        OK(cudaEventSynchronize(event));
        EXPECT(*pinned == 4);

        step<<<1, 1>>>(pinned, 5);
        OK(cudaDeviceSynchronize());
        EXPECT(*pinned == 45);
    }
    if (count > 1) step<<<1, 1>>>(cell + (1 << 28), 0);
    OK(cudaDeviceSynchronize());
    say("done");
}
