// A whole program, written as people write them, with host code that NVRTC would refuse.
#include <algorithm>
#include <cassert>
#include <cstdint>
#include <cuda_runtime.h>
#include <iostream>
#include <stdio.h>
#include <vector>

#include "geometry.h"

using namespace std;
using geometry::Body;

#define MULTIPLIER 5
#define CHECK(call) do { if ((call) != cudaSuccess) { cerr << #call << endl; exit(1); } } while (0)

#if 0
void old_version() { this isn't code at all; }
#endif

typedef struct { int rounds; uint32_t* seeds; float2 scale; } Settings;
enum Mode { PLAIN, DOUBLED = 2 };

const string heading = "whole";
static vector<int> rounds;
constexpr uint32_t INCREMENT = 12345u;
int step = 3;

__constant__ uint32_t offsets[4];
__device__ unsigned long long calls = 1000;

class Timer {
    vector<double> laps{};
public:
    Timer() : laps{1, 2} {}
    void print() { for (double title : laps) cout << title << '}'; }
};

template <typename T, int Shift = 3>
__device__ __forceinline__ T mixed(T x) { return (x * MULTIPLIER + INCREMENT) ^ (x >> Shift); }

namespace work {

template <typename T>
#ifdef OLD_CARD
__global__ void walk(T* out, Settings settings, Mode mode, int step) {
#else
__global__ void __launch_bounds__(256) walk(T* __restrict__ out, const Settings settings, Mode mode, int step) {
#endif
    int me = blockIdx.x * blockDim.x + threadIdx.x, title = me % 4;
    T x = out[me] + settings.seeds[title] + offsets[title] + (int)settings.scale.y;
    for (int i = 0; i < settings.rounds; i++) {
        x = mixed(x);
        if (i % (settings.rounds / 2) == 0) printf("step %d thread %d at %d: %08x\n", step, me, i, (unsigned)x);
    }
    out[me] = x * (mode == DOUBLED ? 2 : 1);
    atomicAdd(&calls, 1);
}

}  // namespace work

extern "C" {
__global__ void visit(Body* bodies, int count) {
    if (threadIdx.x < count) bodies[threadIdx.x].visits += (int)bodies[threadIdx.x].first();
}
}

__global__ void failing(uint32_t* out, int rounds) {
    for (int i = 0; i < rounds; i++) out[threadIdx.x] = mixed(out[threadIdx.x]);
    if (threadIdx.x == 1) printf("about to fail\n");
    assert(threadIdx.x != 1);
}

__global__ void scribble(float* values, long long at) { values[at] += 1; }

int main(int argc, char** argv) {
    uint32_t* out;
    CHECK(cudaMalloc(&out, 1024));
    Timer().print();
    work::walk<<<2, 4>>>(out, Settings{step, out, {1, 2}}, PLAIN, 0);
    cout << heading << R"(a raw " string })" << name_of(Body{}) << endl;
}
