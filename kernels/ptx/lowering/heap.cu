// The device's heap, in memory that a checkpoint keeps. It has no lock, so a thread may pause anywhere in here.
//
// One bit tells of each granule whether it is in use. A thread draws a place from a counter, and sets the bits there.
// If another had any of them, it clears its own and draws again. Small blocks stay near the heap's start and large
// ones near its end, so that the small do not break up the room that the large need.

typedef unsigned int u32;
typedef unsigned long long u64;
#define ROLLED _Pragma("unroll 1")

const u64 GRANULE = 16, LARGE = 256;  // A large block has more granules than this.
const u32 DRAWS = 48;                 // After so many, a thread searches the whole heap.

struct End {
    u64 next, live;  // How many granules were drawn, and how many are in use.
};

struct Heap {  // It starts as zeros. The blocks follow the bits, and granules are counted from its own address.
    End ends[2];
    u64 used[1];
};

struct Header {  // The granule before each block.
    Heap* heap;
    u64 granules : 40, padding : 24;  // The padding comes before the header, and is among the granules.
};

struct Place {  // `place` in heap.py is the same.
    Heap* heap;
    u64 granules, nominal_bytes;
};

extern "C" __device__ Place slicewise_heap;

template <typename T>
static __device__ __forceinline__ T* global(T* pointer) {
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

// The bits for the granules from `at` to `end` that lie in the word of `at`.
static __device__ __forceinline__ u64 bits(u64 at, u64 end) { return ~0ull >> 64 - min(end - at, 64ull) << at % 64; }

static __device__ __forceinline__ void release(Heap* heap, u64 at, u64 end) {
    ROLLED for (; at < end; at = (at | 63) + 1) atomicAnd(heap->used + at / 64, ~bits(at, end));
}

// Returns 0 if it now has them all, and else the next place that may be free.
static __device__ __forceinline__ u64 claim(Heap* heap, u64 start, u64 end) {
    ROLLED for (u64 at = start; at < end; at = (at | 63) + 1) {
        u64 wanted = bits(at, end), used = atomicOr(heap->used + at / 64, wanted);
        if (!(used & wanted)) continue;
        atomicAnd(heap->used + at / 64, used | ~wanted);
        release(heap, start, at);
        u64 free_beyond = ~used & ~0ull << 63 - __clzll(used & wanted);
        return at / 64 * 64 + (free_beyond ? __ffsll(free_beyond) - 1 : 64);
    }
    return 0;
}

// Whether CUDA's own heap would have had room cannot be known, unless the block is larger than all of it.
static __device__ __forceinline__ void* allocate(u64 bytes, u64 alignment) {
    if (bytes > slicewise_heap.nominal_bytes || alignment > GRANULE << 24) return 0;
    Heap* heap = global(slicewise_heap.heap);
    u64 last = slicewise_heap.granules, first = (sizeof(Heap) + last / 8) / GRANULE + 1, room = last - first;
    u64 size = (bytes + alignment + GRANULE - 1) / GRANULE, at, onward = first;
    End* end = heap->ends + (size > LARGE);
    u64 live = atomicAdd(&end->live, size) + size;
    if (live > room / 8 * 7) {
        __trap();
        return 0;
    }
    u64 reach = max(room / 16, 2ull << 64 - __clzll(live - 1));
    ROLLED for (u32 draws = 0; onward; draws++) {
        at = onward;
        if (draws < DRAWS) {  // Each failure widens the steps, and then the part of the heap that is drawn from.
            u64 drawn = atomicAdd(&end->next, size << draws / 2) % min(room, reach << draws / 8);
            drawn = min(drawn, room - size);
            at = size > LARGE ? last - size - drawn : first + drawn;
        } else if (draws == DRAWS) {
            at = first;
        } else if (at + size > last) {
            __trap();
            return 0;
        }
        onward = claim(heap, at, at + size);
    }
    __threadfence();
    u64 start = (u64)heap + at * GRANULE, block = (start + alignment) / alignment * alignment;
    *global((Header*)block - 1) = {heap, size, (block - start) / GRANULE - 1};
    return (void*)block;
}

extern "C" __device__ void* slicewise_malloc(u64 bytes) { return allocate(bytes, GRANULE); }

extern "C" __device__ void* slicewise___cuda_syscall_aligned_malloc(u64 bytes, u64 alignment) {
    return allocate(bytes, max(alignment, GRANULE));
}

extern "C" __device__ void slicewise_free(void* block) {
    if (!block) return;
    __threadfence();
    Header header = *global((Header*)block - 1);
    Heap* heap = global(header.heap);
    u64 at = ((u64)block - (u64)heap) / GRANULE - 1 - header.padding;
    __threadfence();
    release(heap, at, at + header.granules);
    atomicAdd(&heap->ends[header.granules > LARGE].live, 0ull - header.granules);
}
