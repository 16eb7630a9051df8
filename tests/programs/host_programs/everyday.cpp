// What ordinary programs do. Its output and files do not depend on how its threads take turns.
#include "common.h"

#include <omp.h>
#include <poll.h>
#include <pwd.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/times.h>

#include <cfenv>
#include <condition_variable>
#include <filesystem>
#include <fstream>
#include <future>
#include <iostream>
#include <map>
#include <random>
#include <thread>

namespace fs = std::filesystem;
using namespace std::chrono_literals;

static uint64_t own;
#pragma omp threadprivate(own)

static double third() {
    volatile double one = 1;
    return one / 3;
}

static void ask_the_system() {
    cpu_set_t cores;
    rusage usage;
    tms ticks;
    pthread_attr_t stack;
    assert(!sched_getaffinity(getpid(), sizeof cores, &cores) && !sched_setaffinity(0, sizeof cores, &cores));
    assert(!pthread_setaffinity_np(pthread_self(), sizeof cores, &cores) && !pthread_getattr_np(pthread_self(), &stack));
    assert(!getrusage(RUSAGE_SELF, &usage) && times(&ticks) > 0 && sysconf(_SC_NPROCESSORS_ONLN) > 0 && !poll(0, 0, 1));
    assert(std::ifstream("/proc/" + std::to_string(getpid()) + "/status").good() && getpwuid(getuid()));
    assert(fs::read_symlink("/proc/self/exe").filename() == "everyday");
    assert(fs::canonical("/proc/self/exe") == fs::read_symlink("/proc/self/exe"));
    std::random_device()(), std::random_device("/dev/urandom")();
    void *library = dlopen("libresolv.so.2", RTLD_NOW);
    assert(library && !dlclose(library));
}

int main() {
    std::fesetround(FE_UPWARD);
    std::mutex mutex;
    std::recursive_mutex held;
    std::condition_variable changed;
    std::map<int, std::vector<uint64_t>> heap;
    bool is_done = false;
    std::thread waiter([&] {
        std::unique_lock lock(mutex);
        while (!is_done) assert(changed.wait_for(lock, 1h) == std::cv_status::no_timeout);
    });
    held.lock();
    for (int step = 0; step < 30; step++) {
        uint64_t sum = 0;
        double rounded = 0;
#pragma omp parallel num_threads(3) reduction(+ : sum)
        {
            own += omp_get_thread_num();
            for (int round = 0; round < 300000; round++) sum += next(&own);
        }
        for (int round = 0; round < 200000; round++) rounded += third();
        heap[step].assign(step * 3000, sum);
        heap.erase(step - 5);
        assert(std::async(std::launch::async, [&] { return !held.try_lock() && third() > 0.3333333333333333; }).get());
        try {
            throw std::runtime_error(std::to_string(sum));
        } catch (std::exception &error) {
            std::cout << step << ' ' << error.what() << ' ' << std::hexfloat << rounded << ' ' << heap.size() << std::endl;
        }
        std::cerr << "step " << step << '\n';
        std::ofstream("log", std::ios::app) << sum << '\n';
        fs::path frames = "frames/" + std::to_string(step / 8);
        std::cout << fs::create_directories(frames) << '\n';
        fs::copy_file("log", frames / std::to_string(step));
        if (step % 16 == 15) std::cout << fs::remove_all(frames) << '\n';
        ask_the_system();
        std::this_thread::sleep_for(1ms);
        halt();
    }
    (std::lock_guard(mutex)), is_done = true;
    changed.notify_all();
    waiter.join();
}
