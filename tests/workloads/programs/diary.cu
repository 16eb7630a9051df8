// diary DAYS TURNS [STATUS]: each day's launch is as long as the last one decides. It reads seed.txt, if that is there.
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>

__device__ unsigned launches;

__global__ void stir(unsigned* cells, unsigned turns) {
    unsigned x = cells[threadIdx.x] + threadIdx.x;
    for (unsigned n = 0; n < turns; n++) x = x * 1664525 + 1013904223;
    cells[threadIdx.x] = x;
    if (threadIdx.x == 1) printf("launch %u\n", ++launches);
}

int main(int argc, char** argv) {
    unsigned days = atoi(argv[1]), turns = atoi(argv[2]), host[2] = {0, 0}, *cells;
    std::ifstream("seed.txt") >> host[0];
    cudaMalloc(&cells, sizeof host);
    cudaMemcpy(cells, host, sizeof host, cudaMemcpyHostToDevice);
    for (unsigned day = 0; day < days; day++) {
        stir<<<1, 2>>>(cells, turns + host[0] % 7);
        cudaMemcpy(host, cells, sizeof host, cudaMemcpyDeviceToHost);
        cudaDeviceSynchronize();
        std::ofstream("diary.log", std::ios::app) << host[0] << "\n";
        std::ofstream("draft") << host[1];
        rename("draft", ("day-" + std::to_string(day)).c_str());
        printf("day %u: %u\n", day, host[0]);
        fflush(stdout);
    }
    const char* mood = getenv("DIARY_MOOD");
    fprintf(stderr, "%s\n", mood ? mood : "calm");
    return argc > 3 ? atoi(argv[3]) : 0;
}
