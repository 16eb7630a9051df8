// Flips of the double pendulum. Each pixel is one that is released from rest, with its two angles as coordinates. The
// picture shows how soon it first goes over the top. None can where 3 cos(a) + cos(b) > 2, for want of energy
// (J. S. Heyl, "The double pendulum fractal", 2008, whose equations for two equal rods these are).
//
//     nvcc -O2 pendulums.cu -o pendulums && ./pendulums [SIDE [TIME [FRAMES]]]
//
// This is an ordinary program, which knows nothing of Slicewise. Its main adapts the step to an error that the device
// finds, appends to pendulums.log, and writes frames/*.pgm.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <vector>

const double PI = 3.141592653589793, TOLERANCE = 1e-7;
const int THREADS = 128;

struct Pendulum {
    double a, b, p, q;  // The angles, and their momenta.
};

__device__ Pendulum moved(Pendulum y, Pendulum slope, double dt) {
    return {y.a + dt * slope.a, y.b + dt * slope.b, y.p + dt * slope.p, y.q + dt * slope.q};
}

__device__ Pendulum slope_at(Pendulum y) {
    double c = cos(y.a - y.b), s = sin(y.a - y.b), scale = 6 / (16 - 9 * c * c);
    double da = scale * (2 * y.p - 3 * c * y.q), db = scale * (8 * y.q - 3 * c * y.p);
    return {da, db, -(da * db * s + 3 * sin(y.a)) / 2, (da * db * s - sin(y.b)) / 2};
}

// One step of Bogacki and Shampine's method, and the greatest error of any pendulum that has not flipped.
__global__ void try_step(const Pendulum* now, Pendulum* next, const float* flipped, int count, double dt, int* worst) {
    int n = blockIdx.x * blockDim.x + threadIdx.x;
    if (n >= count || flipped[n] > 0) return;
    Pendulum y = now[n], k1 = slope_at(y), k2 = slope_at(moved(y, k1, dt / 2)), k3 = slope_at(moved(y, k2, 3 * dt / 4));
    next[n] = moved(moved(moved(y, k1, 2 * dt / 9), k2, dt / 3), k3, 4 * dt / 9);
    Pendulum e = moved(moved(moved(moved({}, k1, -5 * dt / 72), k2, dt / 12), k3, dt / 9), slope_at(next[n]), -dt / 8);
    float error = fabs(e.a) + fabs(e.b) + fabs(e.p) + fabs(e.q);
    atomicMax(worst, __float_as_int(error));  // Floats that are not negative are ordered as their bits are.
}

__global__ void accept(Pendulum* now, const Pendulum* next, float* flipped, int count, double time) {
    int n = blockIdx.x * blockDim.x + threadIdx.x;
    if (n >= count || flipped[n] > 0) return;
    now[n] = next[n];
    if (fabs(now[n].a) > PI || fabs(now[n].b) > PI) flipped[n] = time;
}

void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    fprintf(stderr, "%s\n", cudaGetErrorString(status));
    exit(1);
}

void write_frame(int number, const std::vector<float>& flipped, int side, double end) {
    char name[32];
    snprintf(name, sizeof name, "frames/%04d.pgm", number);
    std::ofstream file(name, std::ios::binary);
    file << "P5 " << side << " " << side << " 255\n";
    for (float time : flipped) file.put(time > 0 ? 255 - int(220 * log1p(time) / log1p(end)) : 0);
}

int main(int argc, char** argv) {
    int side = argc > 1 ? atoi(argv[1]) : 2048, frames = argc > 3 ? atoi(argv[3]) : 50;
    double end = argc > 2 ? atof(argv[2]) : 500;
    int count = side * side, blocks = (count + THREADS - 1) / THREADS;

    std::vector<Pendulum> start;
    for (int row = 0; row < side; row++)
        for (int column = 0; column < side; column++)
            start.push_back({PI * ((2 * column + 1.0) / side - 1), PI * ((2 * row + 1.0) / side - 1), 0, 0});
    Pendulum *now, *next;
    float* flipped;
    int* worst;
    check(cudaMalloc(&now, count * sizeof *now));
    check(cudaMalloc(&next, count * sizeof *next));
    check(cudaMalloc(&flipped, count * sizeof *flipped));
    check(cudaMalloc(&worst, sizeof *worst));
    check(cudaMemcpy(now, start.data(), count * sizeof *now, cudaMemcpyHostToDevice));
    check(cudaMemset(flipped, 0, count * sizeof *flipped));

    std::filesystem::create_directory("frames");
    std::vector<float> times(count);
    double time = 0, dt = 0.01;
    long steps = 0;
    for (int frame = 1; frame <= frames; frame++) {
        for (double goal = end * frame / frames; time < goal;) {
            double tried = std::min(dt, goal - time);
            float error;
            check(cudaMemset(worst, 0, sizeof *worst));
            try_step<<<blocks, THREADS>>>(now, next, flipped, count, tried, worst);
            check(cudaMemcpy(&error, worst, sizeof error, cudaMemcpyDeviceToHost));
            if (error <= TOLERANCE) {
                time = tried < dt ? goal : time + tried;
                accept<<<blocks, THREADS>>>(now, next, flipped, count, time);
                steps++;
            }
            dt = tried * std::clamp(0.9 * cbrt(TOLERANCE / error), 0.2, 5.0);
        }
        check(cudaMemcpy(times.data(), flipped, count * sizeof *flipped, cudaMemcpyDeviceToHost));
        long fallen = std::count_if(times.begin(), times.end(), [](float at) { return at > 0; });
        write_frame(frame, times, side, end);
        std::ofstream("pendulums.log", std::ios::app) << time << " " << steps << " " << fallen << "\n";
        printf("time %g: %ld steps, and %ld of %d have flipped\n", time, steps, fallen, count);
    }
}
