// It is never run. The functions of other libraries are declared here, so that it builds without those.
#include <cstdlib>

extern "C" __attribute__((weak)) int cublasCreate_v2(void*);
extern "C" __attribute__((weak)) int cuInit(unsigned);

__global__ void partial() { asm volatile("bar.sync 1, 64;"); }
__global__ void harmless(int* to) { *to = 1; }

int main() {
    cudaGraph_t graph;
    cudaArray_t array = 0;
    partial<<<1, 1>>>();
    return cudaGraphCreate(&graph, 0) + cudaFreeArray(array) + cublasCreate_v2(0) + cuInit(0) + system("true");
}
