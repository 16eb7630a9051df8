// Each number that it prints is another if a declaration is lost, or if -DNDEBUG is not heeded.
#include <cassert>
#include <cstdio>

template <class T> struct Weight { static const int value = 1; };
#define EACH_TYPE(X) X(int, 2) X(float, 3)
#define WEIGHT(T, n) template <> struct Weight<T> { static const int value = n; };
EACH_TYPE(WEIGHT)
void host() {}

namespace { __device__ int launches; }

__global__ void tell() {
    int calls = 0;
    assert(++calls);
    printf("%d %d %d\n", ++launches, Weight<float>::value, calls);
}

int main() { tell<<<1, 1>>>(); return cudaDeviceSynchronize(); }
