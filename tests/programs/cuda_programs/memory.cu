// Every kind of memory, and every shape of copy.
#include <vector>

#include "checking.h"

__constant__ int offsets[4];
__device__ int table[8];
__managed__ int counter = 40;

__global__ void add(int* to, const int* from, int size) {
    for (int at = threadIdx.x; at < size; at += blockDim.x) to[at] = from[at] + offsets[1] + table[2];
    atomicAdd(&counter, 1);
}

void large_copies() {
    const size_t size = 5 << 18;
    std::vector<int> sent(size), received(size);
    for (size_t at = 0; at < size; at++) sent[at] = at * 2654435761u;
    int *first, *second, *pinned;
    OK(cudaMalloc(&first, 4 * size));
    OK(cudaMallocAsync(&second, 4 * size, 0));
    OK(cudaMallocHost(&pinned, 4 * size));
    OK(cudaMemcpy(first, sent.data(), 4 * size, cudaMemcpyHostToDevice));
    say("sent");
    OK(cudaMemcpy(second, first, 4 * size, cudaMemcpyDeviceToDevice));
    OK(cudaMemset(second + 1, 0x101, 8));
    OK(cudaMemcpyAsync(pinned, second, 4 * size, cudaMemcpyDefault));
    OK(cudaFreeAsync(second, 0));
    OK(cudaMemcpy(received.data(), pinned, 4 * size, cudaMemcpyHostToHost));
    sent[1] = sent[2] = 0x01010101;
    EXPECT(sent == received);
    OK(cudaHostRegister(received.data(), 4 * size, 0));
    FAILS(cudaErrorHostMemoryAlreadyRegistered, cudaHostRegister(received.data(), 4 * size, 0));
    OK(cudaMemsetAsync(first, 0, 4 * size));
    OK(cudaMemcpyAsync(received.data(), first, 4 * size, cudaMemcpyDeviceToHost));
    OK(cudaStreamSynchronize(0));
    OK(cudaHostUnregister(received.data()));
    EXPECT(received == std::vector<int>(size));
    OK(cudaFree(first));
    OK(cudaFreeHost(pinned));
}

void rows_and_planes() {
    char sent[3][4][6], received[3][4][6] = {}, *rows;
    for (int at = 0; at < sizeof sent; at++) (&sent[0][0][0])[at] = at + 1;
    size_t pitch;
    OK(cudaMallocPitch(&rows, &pitch, 6, 4));
    EXPECT(pitch == 512);
    OK(cudaMemcpy2D(rows, pitch, sent, 6, 6, 4, cudaMemcpyHostToDevice));
    OK(cudaMemset2D(rows + pitch + 1, pitch, 99, 2, 2));
    OK(cudaMemcpy2DAsync(received, 6, rows, pitch, 5, 4, cudaMemcpyDeviceToHost));
    OK(cudaDeviceSynchronize());
    for (int y = 0; y < 4; y++)
        for (int x = 0; x < 6; x++) EXPECT(received[0][y][x] == (x == 5 ? 0 : x % 3 && x < 3 && y % 3 ? 99 : sent[0][y][x]));
    FAILS(cudaErrorInvalidPitchValue, cudaMemcpy2D(rows, pitch, sent, 5, 6, 4, cudaMemcpyHostToDevice));

    cudaMemcpy3DParms up = {}, down = {};
    OK(cudaMalloc3D(&up.dstPtr, make_cudaExtent(6, 4, 3)));
    OK(cudaMemset3D(up.dstPtr, 77, make_cudaExtent(6, 4, 3)));
    say("filled");
    up.srcPtr = make_cudaPitchedPtr(sent, 6, 6, 4), up.srcPos = make_cudaPos(2, 1, 0), up.dstPos = make_cudaPos(0, 0, 1);
    up.extent = make_cudaExtent(3, 2, 2), up.kind = cudaMemcpyHostToDevice;
    OK(cudaMemcpy3D(&up));
    down.srcPtr = up.dstPtr, down.dstPtr = make_cudaPitchedPtr(received, 6, 6, 4);
    down.extent = make_cudaExtent(6, 4, 3), down.kind = cudaMemcpyDeviceToHost;
    OK(cudaMemcpy3D(&down));
    for (int z = 0; z < 3; z++)
        for (int y = 0; y < 4; y++)
            for (int x = 0; x < 6; x++) EXPECT(received[z][y][x] == (z && y < 2 && x < 3 ? sent[z - 1][y + 1][x + 2] : 77));
}

void memory_that_both_sides_use() {
    int *managed, *mapped, *seen, *address, ten = 10, hundred = 100;
    OK(cudaMallocManaged(&managed, 16));
    OK(cudaHostAlloc(&mapped, 16, cudaHostAllocMapped));
    OK(cudaHostGetDevicePointer(&seen, mapped, 0));
    for (int at = 0; at < 4; at++) mapped[at] = at;
    OK(cudaMemcpyToSymbol(offsets, &ten, 4, 4));
    OK(cudaGetSymbolAddress((void**)&address, table));
    OK(cudaMemcpy(address + 2, &hundred, 4, cudaMemcpyHostToDevice));
    counter++;
    add<<<1, 2>>>(managed, seen, 4);
    OK(cudaDeviceSynchronize());
    say("added");
    EXPECT(managed[3] == 113 && counter == 43);

    OK(cudaGetSymbolAddress((void**)&address, offsets));
    OK(cudaMemset(address, 0, 16));
    add<<<1, 2>>>(managed, managed, 4);
    OK(cudaDeviceSynchronize());
    FILE* file = fopen("managed.bin", "wb");
    EXPECT(fwrite(managed, 4, 4, file) == 4 && !fclose(file));

    cudaPointerAttributes found;
    OK(cudaPointerGetAttributes(&found, managed + 1));
    EXPECT(found.type == cudaMemoryTypeManaged && found.hostPointer == managed + 1);
    OK(cudaPointerGetAttributes(&found, mapped));
    EXPECT(found.type == cudaMemoryTypeHost && found.devicePointer == seen);
    OK(cudaPointerGetAttributes(&found, &ten));
    EXPECT(found.type == cudaMemoryTypeUnregistered);
}

int main() {
    large_copies();
    rows_and_planes();
    memory_that_both_sides_use();
    say("done");
}
