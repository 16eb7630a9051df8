/* What nvcc's generated code calls to register and to launch kernels. */
#include <driver_types.h>
#include <pthread.h>
#include <string.h>

#include "forward.h"

enum { MOST_ARGUMENT_BYTES = 32764, MOST_NESTED = 16 };
enum { REMEMBERED_BITS = 10, MOST_REMEMBERED_ARGUMENTS = 64 };
enum { MOST_UNANSWERED = 256 }; /* Launches in a row. The next one waits if its stream is far behind. */
enum { SPARSE_THREADS = 1 << 16 }; /* As in the rewriter's registers.py. */

struct launch { /* launches.py reads it. */
    struct caller caller;
    uint64_t stream;
    dim3 grid;
    uint32_t unused;
    uint64_t stub;
    dim3 block;
    uint32_t shared;
    uint16_t is_flat, is_sparse;
    uint32_t is_cooperative;
};

/* Launches that the server has accepted. Another of the same kind cannot be refused, and so needs no answer. */
static struct accepted {
    struct launch kind;
    uint16_t count, sizes[MOST_REMEMBERED_ARGUMENTS];
} accepted[1 << REMEMBERED_BITS];
static pthread_mutex_t accepted_lock = PTHREAD_MUTEX_INITIALIZER;

static __thread struct configuration {
    dim3 grid, block;
    size_t shared;
    uint64_t stream;
    int is_cooperative;
} configurations[MOST_NESTED];
static __thread unsigned pushed;   /* How many of those are in use. */
static __thread unsigned launched; /* With no answer. */

void forget_launches(void) {
    pthread_mutex_lock(&accepted_lock);
    memset(accepted, 0, sizeof accepted);
    pthread_mutex_unlock(&accepted_lock);
}

static int is_possible(dim3 grid) {
    return grid.x && grid.y && grid.z && grid.x <= INT32_MAX && grid.y <= UINT16_MAX && grid.z <= UINT16_MAX;
}

/* Kinds that share an entry take it from each other. */
static struct accepted *entry_for(const struct launch *kind) {
    const uint64_t golden_ratio = 0x9E3779B97F4A7C15;
    uint64_t hash = kind->caller.device;
    hash = 31 * hash + kind->is_sparse;
    hash = 31 * hash + kind->shared;
    hash = 31 * hash + kind->block.x;
    hash = 31 * hash + kind->stream;
    hash = 31 * hash + kind->stub;
    return &accepted[hash * golden_ratio >> (64 - REMEMBERED_BITS)];
}

static int recall(const struct launch *kind, struct reply *sizes) {
    struct accepted *entry = entry_for(kind);
    pthread_mutex_lock(&accepted_lock);
    int is_known = !memcmp(&entry->kind, kind, sizeof *kind);
    sizes->size = entry->count * sizeof *entry->sizes;
    memcpy(sizes->data, entry->sizes, sizes->size);
    pthread_mutex_unlock(&accepted_lock);
    return is_known;
}

static void remember(const struct launch *kind, const struct reply *sizes) {
    struct accepted *entry = entry_for(kind);
    if (sizes->size > sizeof entry->sizes) return;
    pthread_mutex_lock(&accepted_lock);
    entry->kind = *kind;
    entry->count = sizes->size / sizeof *entry->sizes;
    memcpy(entry->sizes, sizes->data, sizes->size);
    pthread_mutex_unlock(&accepted_lock);
}

/* Gives the sizes of the kernel's arguments, or the error of the launch. */
static int check(const struct launch *launch, struct reply *sizes) {
    struct launch kind = *launch;
    kind.caller.thread = 0;
    kind.grid = (dim3){0};
    if (is_possible(launch->grid) && recall(&kind, sizes)) {
        if (++launched % MOST_UNANSWERED) return cudaSuccess;
        return forward("wait_for_room", kind.caller.is_per_thread, WORDS(kind.stream), 0);
    }
    struct arguments words = WORDS(kind.stub, kind.stream, is_possible(launch->grid), kind.shared);
    words.stacked = (struct stacked){{kind.block.x, kind.block.y, kind.block.z}};
    int status = forward("check_launch", kind.caller.is_per_thread, words, sizes);
    if (!status) remember(&kind, sizes);
    return status;
}

static int launch(int is_per_thread, uint64_t stub, struct configuration given, void **arguments) {
    struct {
        struct launch launch;
        char arguments[MOST_ARGUMENT_BYTES];
    } request;
    uint64_t blocks = (uint64_t)given.grid.x * given.grid.y * given.grid.z;
    uint64_t threads = given.block.x * given.block.y * given.block.z;
    request.launch = (struct launch){
        .caller = caller(is_per_thread),
        .stream = given.stream,
        .grid = given.grid,
        .stub = stub,
        .block = given.block,
        .shared = given.shared < UINT32_MAX ? given.shared : UINT32_MAX,
        .is_flat = given.grid.y == 1 && given.grid.z == 1,
        .is_sparse = blocks * threads <= SPARSE_THREADS,
        .is_cooperative = given.is_cooperative,
    };
    struct reply sizes;
    int status = check(&request.launch, &sizes);
    if (!status && given.is_cooperative) {
        status = forward("check_cooperative_launch", 0, WORDS(stub, blocks, threads, given.shared), 0);
    }
    if (status) return status;
    size_t used = 0;
    for (size_t n = 0; n < sizes.size / sizeof(uint16_t); n++) {
        uint16_t size;
        memcpy(&size, sizes.data + n * sizeof size, sizeof size);
        memcpy(request.arguments + used, arguments[n], size);
        used += size;
    }
    sw_send(&request, sizeof request.launch + used);
    return cudaSuccess;
}

static int launch_with_attributes(int is_per_thread, const cudaLaunchConfig_t *given, uint64_t stub, void **arguments) {
    struct configuration plain = {given->gridDim, given->blockDim, given->dynamicSmemBytes, (uint64_t)given->stream};
    for (unsigned n = 0; n < given->numAttrs; n++) {
        cudaLaunchAttribute *attribute = &given->attrs[n];
        if (attribute->id == cudaLaunchAttributeCooperative) plain.is_cooperative = attribute->val.cooperative != 0;
        else ask("check_launch_attribute", 0, WORDS(attribute->id), 0);
    }
    return launch(is_per_thread, stub, plain, arguments);
}

#define LAUNCH_KERNEL(symbol, is_per_thread, is_cooperative)                                             \
    int symbol(uint64_t stub, dim3 grid, dim3 block, void **arguments, size_t shared, uint64_t stream) { \
        struct configuration given = {grid, block, shared, stream, is_cooperative};                      \
        return launch(is_per_thread, stub, given, arguments);                                            \
    }
LAUNCH_KERNEL(cudaLaunchKernel, 0, 0)
LAUNCH_KERNEL(cudaLaunchKernel_ptsz, 1, 0)
LAUNCH_KERNEL(__cudaLaunchKernel, 0, 0)
LAUNCH_KERNEL(__cudaLaunchKernel_ptsz, 1, 0)
LAUNCH_KERNEL(cudaLaunchCooperativeKernel, 0, 1)
LAUNCH_KERNEL(cudaLaunchCooperativeKernel_ptsz, 1, 1)

int cudaLaunchKernelExC(const cudaLaunchConfig_t *given, uint64_t stub, void **arguments) {
    return launch_with_attributes(0, given, stub, arguments);
}

int cudaLaunchKernelExC_ptsz(const cudaLaunchConfig_t *given, uint64_t stub, void **arguments) {
    return launch_with_attributes(1, given, stub, arguments);
}

/* The arguments of a launch are evaluated between these two, and may launch kernels themselves. */
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, uint64_t stream) {
    if (pushed == MOST_NESTED) return noted(cudaErrorInvalidConfiguration);
    configurations[pushed++] = (struct configuration){grid, block, shared, stream};
    return cudaSuccess;
}

int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, uint64_t *stream) {
    if (!pushed) return noted(cudaErrorMissingConfiguration);
    struct configuration last = configurations[--pushed];
    *grid = last.grid;
    *block = last.block;
    *shared = last.shared;
    *stream = last.stream;
    return cudaSuccess;
}

/* A module is known by the address of its fatbin's wrapper, and a kernel by that of its stub. */
void *__cudaRegisterFatBinary(void *wrapper) { return wrapper; }
void __cudaRegisterFatBinaryEnd(void *module) {}
void __cudaUnregisterFatBinary(void *module) {}
char __cudaInitModule(uint64_t module) { return !forward("place_managed_variables", 0, WORDS(module), 0); }

int __cudaGetKernel(void **kernel, void *stub) {
    *kernel = stub;
    return cudaSuccess;
}
