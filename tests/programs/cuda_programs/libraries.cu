// Thrust, and through it CUB, against the standard library. Then cuRAND's kernels, whose tables are variables.
#include <curand_kernel.h>
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>
#include <thrust/transform.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "checking.h"

struct Mix {
    __host__ __device__ unsigned operator()(unsigned x) const { return churn(x, 2000); }
};
struct ByLastDigits {
    __host__ __device__ bool operator()(unsigned a, unsigned b) const { return a % 1000 < b % 1000; }
};
struct IsOdd {
    __host__ __device__ bool operator()(unsigned x) const { return x % 2; }
};

__global__ void draw(double* sums) {
    curandState state;
    curand_init(7, threadIdx.x, 0, &state);
    for (int n = 0; n < 100000; n++) sums[threadIdx.x] += curand_normal(&state);
}

void compare(const char* what, const thrust::device_vector<unsigned>& found, const std::vector<unsigned>& expected) {
    std::vector<unsigned> copied(expected.size());
    thrust::copy_n(found.begin(), copied.size(), copied.begin());
    EXPECT(copied == expected);
    say(what);
}

int main() {
    const int size = 1 << 17;
    thrust::device_vector<unsigned> ours(size), odd(size);
    std::vector<unsigned> theirs(size);
    thrust::sequence(ours.begin(), ours.end());
    std::iota(theirs.begin(), theirs.end(), 0);
    thrust::transform(ours.begin(), ours.end(), ours.begin(), Mix());
    std::transform(theirs.begin(), theirs.end(), theirs.begin(), Mix());
    compare("transform", ours, theirs);
    thrust::sort(ours.begin(), ours.end());
    std::sort(theirs.begin(), theirs.end());
    compare("radix sort", ours, theirs);
    thrust::stable_sort(ours.begin(), ours.end(), ByLastDigits());
    std::stable_sort(theirs.begin(), theirs.end(), ByLastDigits());
    compare("merge sort", ours, theirs);
    thrust::inclusive_scan(ours.begin(), ours.end(), ours.begin());
    std::partial_sum(theirs.begin(), theirs.end(), theirs.begin());
    compare("scan", ours, theirs);
    EXPECT(thrust::reduce(ours.begin(), ours.end()) == std::accumulate(theirs.begin(), theirs.end(), 0u));
    thrust::copy_if(ours.begin(), ours.end(), odd.begin(), IsOdd());
    theirs.erase(std::stable_partition(theirs.begin(), theirs.end(), IsOdd()), theirs.end());
    compare("select", odd, theirs);

    thrust::device_vector<double> sums(64);
    draw<<<1, 64>>>(sums.data().get());
    printf("%a\n", (double)sums[63]);
}
