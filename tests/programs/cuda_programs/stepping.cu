// A host loop that decides by what its kernels find, with variables of every kind and text from both sides.
#include "checking.h"

__constant__ unsigned factors[2] = {3, 5};
__device__ unsigned total = 7, *where = &total;

__global__ void step(unsigned* cells, unsigned turns) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    cells[at] = churn(cells[at] + factors[at % 2], turns);
    atomicAdd(where, cells[at]);
    if (threadIdx.x == 0) printf("block %u has %u\n", blockIdx.x, cells[at]);
}

__global__ void scale(unsigned* cells) { cells[blockIdx.y * 2 + blockIdx.x] *= factors[0] + total; }

int main(int count, char** arguments) {
    unsigned turns = atoi(arguments[1]), cells[4] = {1, 2, 3, 4}, given[2] = {3, 5}, *on_device;
    OK(cudaMalloc(&on_device, sizeof cells));
    OK(cudaMemcpy(on_device, cells, sizeof cells, cudaMemcpyHostToDevice));
    for (int round = 0; round < 6; round++) {
        printf("round %d\n", round);
        step<<<2, 2>>>(on_device, round == 2 ? turns : cells[0] % 4);
        scale<<<dim3(2, 2), 1>>>(on_device);
        OK(cudaMemcpy(cells, on_device, sizeof cells, cudaMemcpyDeviceToHost));
        given[round % 2] = cells[1] % 100;
        OK(cudaMemcpyToSymbol(factors, given, sizeof given));
    }
    unsigned sum;
    OK(cudaMemcpyFromSymbol(&sum, total, sizeof sum));
    printf("total %u\n", sum);
}
