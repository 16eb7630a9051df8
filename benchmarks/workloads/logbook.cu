// A whole program for the soak: logbook ROUNDS. It appends to a file of its own, and prints that at the end.
#include <cstdio>
#include <cstdlib>
#include <unistd.h>

const int BLOCKS = 1024, THREADS = 128;

__global__ void stir(unsigned* cells, unsigned* sum, unsigned turns) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x, x = cells[at] + at;
    for (unsigned n = 0; n < turns; n++) x = (x ^ x >> 15) * 2654435761u + n;
    cells[at] = x;
    atomicAdd(sum, x);
}

int main(int, char** argv) {
    char name[] = "/tmp/logbook-XXXXXX";
    close(mkstemp(name));
    unsigned *cells, *sum, last = 0;
    cudaMalloc(&cells, BLOCKS * THREADS * sizeof *cells);
    cudaMalloc(&sum, sizeof *sum);
    cudaMemset(cells, 0, BLOCKS * THREADS * sizeof *cells);
    cudaMemset(sum, 0, sizeof *sum);
    for (int round = 0; round < atoi(argv[1]); round++) {
        stir<<<BLOCKS, THREADS>>>(cells, sum, 1u << (last >> 16) % 21);  // From microseconds to many budgets.
        if (cudaMemcpy(&last, sum, sizeof last, cudaMemcpyDeviceToHost) != cudaSuccess) return 1;
        printf("round %d: %u\n", round, last);
        FILE* log = fopen(name, "a");
        fprintf(log, "%x\n", last);
        fclose(log);
    }
    FILE* log = fopen(name, "r");
    for (int c; (c = getc(log)) != EOF;) putchar(c);
    return remove(name);
}
