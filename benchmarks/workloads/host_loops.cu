// Host loops that time themselves. Each prints the seconds of one turn, as the median of several runs.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

const int THREADS = 256, RUNS = 7;
const size_t COPIED = 64 << 20;

__global__ void churn(unsigned* cells, int turns) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x, x = cells[at];
    for (int n = 0; n < turns; n++) x = x * 1664525u + (x >> 7);
    cells[at] = x;
}

template <typename Turn>
double seconds_of(int count, Turn turn) {
    std::vector<double> seconds;
    for (int run = 0; run < RUNS; run++) {
        auto began = std::chrono::steady_clock::now();
        for (int n = 0; n < count; n++) turn();
        if (cudaDeviceSynchronize() || cudaGetLastError()) exit(1);
        seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count() / count);
    }
    std::sort(seconds.begin(), seconds.end());
    return seconds[RUNS / 2];
}

// The arguments are the loop, how often it turns in a run, and the kernel's turns.
int main(int, char** arguments) {
    std::string loop = arguments[1];
    int count = atoi(arguments[2]), turns = atoi(arguments[3]), multiprocessors;
    cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
    unsigned *cells, first;
    cudaMalloc(&cells, loop == "resume" ? 1 << 30 : COPIED);
    std::vector<char> pageable(COPIED, 1);
    double seconds = seconds_of(count, [&] {
        if (loop == "up") cudaMemcpy(cells, pageable.data(), COPIED, cudaMemcpyHostToDevice);
        else if (loop == "down") cudaMemcpy(pageable.data(), cells, COPIED, cudaMemcpyDeviceToHost);
        else churn<<<4 * multiprocessors, THREADS>>>(cells, turns);
        if (loop == "copy back") cudaMemcpy(&first, cells, sizeof first, cudaMemcpyDeviceToHost);
    });
    printf("%.9f\n", seconds);
}
