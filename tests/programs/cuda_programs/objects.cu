// With objects_other.cu, which is a module of its own: virtual calls, one heap, recursion, alloca and grid.sync().
#include <alloca.h>
#include <cooperative_groups.h>

#include "checking.h"

struct Step {
    __host__ __device__ virtual unsigned apply(unsigned x) const = 0;
};

struct Churn : Step {
    unsigned turns;
    __host__ __device__ Churn(unsigned turns) : turns(turns) {}
    __host__ __device__ unsigned apply(unsigned x) const override { return churn(x, turns); }
};

struct Twice : Step {
    const Step* inner;
    __host__ __device__ Twice(const Step* inner) : inner(inner) {}
    __host__ __device__ unsigned apply(unsigned x) const override { return inner->apply(inner->apply(x) + 1) + 2; }
};

typedef unsigned (*Function)(unsigned);
__host__ __device__ __noinline__ unsigned deep(unsigned depth) {
    unsigned* own = (unsigned*)alloca(4 * (1 + depth % 3));
    for (unsigned k = 0; k <= depth % 3; k++) own[k] = depth * k + 1;
    unsigned below = depth ? deep(depth - 1) : 0;
    return 3 * below + own[below % (1 + depth % 3)];
}
__device__ Function exported = deep;

__global__ void make(Step** step, unsigned turns) { *step = new Twice(new Twice(new Churn(turns))); }
__global__ void use(Step** step, unsigned* x) { x[threadIdx.x] = (*step)->apply(threadIdx.x); }
__global__ void call(Function function, unsigned depth, unsigned* x) { *x = function(depth); }
__global__ void take(void** block, size_t size) { *block = malloc(size); }
void give_back(void** block);

__global__ void rotate(unsigned* x, unsigned turns) {
    auto grid = cooperative_groups::this_grid();
    for (unsigned round = 0, me = grid.thread_rank(); round < 3; round++) {
        unsigned next = churn(x[(me + 3) % grid.size()], turns);
        grid.sync();
        x[me] = next;
        grid.sync();
    }
}

int main(int, char** arguments) {
    unsigned turns = atoi(arguments[1]), *x, seen[12];
    void** pointer;
    OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 12 << 20));
    OK(cudaMalloc(&x, sizeof seen));
    OK(cudaMalloc(&pointer, 8));
    auto fetch = [&] { OK(cudaMemcpy(seen, x, sizeof seen, cudaMemcpyDeviceToHost)); };

    make<<<1, 1>>>((Step**)pointer, turns);
    use<<<1, 2>>>((Step**)pointer, x);
    fetch();
    Churn leaf(turns);
    Twice middle((Step*)&leaf), whole((Step*)&middle);
    EXPECT(seen[0] == whole.apply(0) && seen[1] == whole.apply(1));
    say("virtual");

    FAILS(cudaErrorInvalidValue, cudaDeviceSetLimit(cudaLimitMallocHeapSize, 16 << 20));
    for (size_t megabytes : {9, 100, 9, 9}) {
        void* block;
        take<<<1, 1>>>(pointer, megabytes << 20);
        OK(cudaMemcpy(&block, pointer, 8, cudaMemcpyDeviceToHost));
        EXPECT(!block == (megabytes > 12));
        give_back(pointer);
    }
    say("heap");

    Function function;
    OK(cudaMemcpyFromSymbol(&function, exported, sizeof function));
    for (unsigned depth : {5, 90}) {
        call<<<1, 1>>>(function, depth, x);
        fetch();
        EXPECT(seen[0] == deep(depth));
        if (!arguments[2]) OK(cudaDeviceSetLimit(cudaLimitStackSize, 12000));
    }
    say("stack");

    // Two streams have the same kernel under way, each on its half of x.
    unsigned expected[12], before[12];
    for (int k = 0; k < 12; k++) expected[k] = k;
    OK(cudaMemcpy(x, expected, sizeof expected, cudaMemcpyHostToDevice));
    for (unsigned* half : {x, x + 6}) {
        cudaStream_t stream;
        void* given[] = {&half, &turns};
        OK(cudaStreamCreate(&stream));
        FAILS(cudaErrorCooperativeLaunchTooLarge, cudaLaunchCooperativeKernel(rotate, 1 << 20, 2, given, 0, stream));
        OK(cudaLaunchCooperativeKernel(rotate, 3, 2, given, 0, stream));
    }
    for (int round = 0; round < 3; round++) {
        memcpy(before, expected, sizeof before);
        for (int k = 0; k < 12; k++) expected[k] = churn(before[k / 6 * 6 + (k + 3) % 6], turns);
    }
    fetch();
    EXPECT(!memcmp(seen, expected, sizeof seen));
    say("grid");
}
