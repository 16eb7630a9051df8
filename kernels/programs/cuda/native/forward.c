/* Forwards calls, and keeps what belongs to a thread: its device and its last error. */
#include "forward.h"

#include <driver_types.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static __thread uint32_t device, thread;
static __thread int last_error;

struct caller caller(int is_per_thread) {
    static _Atomic uint32_t threads;
    if (!thread) thread = ++threads;
    return (struct caller){device, thread, is_per_thread, RUNTIME_VERSION};
}

/* What kernels have printed goes through the program's own buffers, so that it keeps its order with the rest. */
static void print_text(void) {
    struct reply text;
    flockfile(stdout);
    while (!ask("take_text", 0, WORDS(0), &text) && text.size) {
        FILE *stream = text.data[0] == STDERR_FILENO ? stderr : stdout;
        fwrite(text.data + 1, 1, text.size - 1, stream);
    }
    fflush(stdout);
    funlockfile(stdout);
}

int ask(const char *name, int is_per_thread, struct arguments arguments, struct reply *reply) {
    struct {
        struct caller caller;
        struct arguments arguments;
        char name[LONGEST_NAME];
    } request = {caller(is_per_thread), arguments};
    struct reply unwanted;
    int programs_errno = errno;
    size_t length = strlen(name);
    if (!reply) reply = &unwanted;
    memcpy(request.name, name, length);
    sw_ask(&request, sizeof request - LONGEST_NAME + length, reply, sizeof *reply);
    if (reply->flags & FORGET_LAUNCHES) forget_launches();
    if (reply->flags & HAS_TEXT) print_text();
    errno = programs_errno;
    return reply->status;
}

int noted(int status) {
    if (status && status != cudaErrorNotReady) last_error = status;
    return status;
}

int forward(const char *name, int is_per_thread, struct arguments arguments, struct reply *reply) {
    return noted(ask(name, is_per_thread, arguments, reply));
}

int cudaPeekAtLastError(void) { return last_error; }

int cudaGetLastError(void) {
    int error = last_error;
    last_error = cudaSuccess;
    return error;
}

int cudaGetDevice(int *found) {
    if (!found) return noted(cudaErrorInvalidValue);
    *found = device;
    return cudaSuccess;
}

int cudaSetDevice(int wanted) {
    int status = wanted == device ? cudaSuccess : forward("check_device", 0, WORDS(wanted), 0);
    if (!status) device = wanted;
    return status;
}

/* The texts must last, since the program may keep them. */
static const char *error_text(unsigned error, int is_name) {
    enum { UNKNOWN = 1000 };
    static _Atomic(const char *) texts[UNKNOWN + 1][2];
    struct reply text;
    if (error > UNKNOWN) error = UNKNOWN;
    if (!texts[error][is_name]) {
        ask("error_text", 0, WORDS(error, is_name), &text);
        texts[error][is_name] = strndup(text.data, text.size);
    }
    return texts[error][is_name];
}

const char *cudaGetErrorName(int error) { return error_text(error, 1); }
const char *cudaGetErrorString(int error) { return error_text(error, 0); }

typedef void host_function(void *data);
typedef void stream_callback(void *stream, int status, void *data);

/* Host functions run in a thread of their own, as under CUDA. Asking for the next tells that the last has returned. */
static void *call_host_functions(void *unused) {
    for (;;) {
        struct reply reply;
        struct {
            void *function, *data, *stream;
            uint64_t is_callback, status;
        } next;
        ask("next_host_function", 0, WORDS(0), &reply);
        memcpy(&next, reply.data, sizeof next);
        if (next.is_callback) ((stream_callback *)next.function)(next.stream, next.status, next.data);
        else if (!next.status) ((host_function *)next.function)(next.data);
    }
    return 0;
}

static void start_host_thread(void) {
    pthread_t started;
    if (pthread_create(&started, 0, call_host_functions, 0)) raise(SIGABRT);
}

static int queue_host_function(int is_per_thread, uint64_t stream, uint64_t function, uint64_t data, int is_callback) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_host_thread);
    return forward("queue_host_function", is_per_thread, WORDS(stream, function, data, is_callback), 0);
}

#define HOST_FUNCTIONS(suffix, is_per_thread)                                             \
    int cudaLaunchHostFunc##suffix(uint64_t stream, uint64_t function, uint64_t data) {    \
        return queue_host_function(is_per_thread, stream, function, data, 0);              \
    }                                                                                      \
    int cudaStreamAddCallback##suffix(uint64_t stream, uint64_t function, uint64_t data) { \
        return queue_host_function(is_per_thread, stream, function, data, 1);              \
    }
HOST_FUNCTIONS(, 0)
HOST_FUNCTIONS(_ptsz, 1)
