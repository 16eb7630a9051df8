// What a pausable kernel needs beside its own code. The rewriter inlines these functions.
//
// A launch's blocks each take one of the user's blocks: first those that wait in the queue, then new ones.
// A block that pauses keeps its threads in a slot, and joins the end of the queue.

typedef unsigned int u32;
typedef unsigned long long u64;
#define INLINED extern "C" __device__ __noinline__

enum Error : u32 { NO_ERROR, FAILED, MOVED, NO_SLOT, LONG_LINE };

struct Slot {
    u64 owner;      // The block's number plus one, or 0 while the slot is free.
    u64 addresses;  // A digest of where the block's shared and local variables lay.
    u64 is_queued;
};

struct Control {  // `CONTROL` in runtime.py is the same.
    u32 deadline, first_wave;
    u64 taken, waiting;   // In this launch: how many blocks have begun, and how many of the first resume.
    u64 started, blocks;  // Of the user's grid.
    u64 head, tail;       // Of the queue, which is a ring of twice as many entries as there are slots.
    u64 slot_count;
    Slot* slots;
    u32* queue;
    char* saved;
    char* scratch;
    char* text;
    u64 text_size, text_reserved, text_end;
    u32 error, error_site;
    u64 error_block, error_thread;
};

struct Block {  // In shared memory if there is room.
    u64 number;
    u32 slot;  // Plus one, or 0 for none.
    u32 is_resuming, is_paused, left;
    u32 paused_lanes[32];
};

const u64 NONE = ~0ull;

static __device__ u32 thread() { return threadIdx.x + BLOCK_X * (threadIdx.y + BLOCK_Y * threadIdx.z); }

static __device__ u32 now() {
    u32 time;
    asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(time));
    return time;
}

static __device__ void report(Control* control, Error error, u32 site, u64 block) {
    if (atomicCAS(&control->error, NO_ERROR, error) == NO_ERROR)
        control->error_site = site, control->error_block = block, control->error_thread = thread();
}

// Words are interleaved among a block's threads. The first is the place at which the thread paused, or 0.
static __device__ u32* saved_words(Control* control, Block* block) {
    return (u32*)(control->saved + (block->slot - 1) * SLOT_BYTES + SHARED_BYTES) + thread();
}

// Between launches: frees the slots of blocks that have ended, and starts the clock.
//
// The first wave of a launch takes its work by position, and whatever the time. If those blocks raced for it, the last
// few of a kernel would crowd onto the multiprocessors that start first.
extern "C" __global__ void slicewise_begin(Control* control, u32 nanoseconds, u32 first_wave) {
    u64 resumed = min(control->taken, control->waiting);
    for (u64 n = threadIdx.x; n < resumed; n += blockDim.x) {
        Slot* slot = control->slots + control->queue[(u32)(control->head + n) & (2 * (u32)control->slot_count - 1)];
        if (!slot->is_queued) slot->owner = 0;
    }
    __syncthreads();
    if (threadIdx.x == 0) {
        control->started = min(control->blocks, control->started + control->taken - resumed);
        control->head += resumed;
        control->waiting = control->tail - control->head;
        control->taken = control->first_wave = first_wave;
        control->deadline = now() + nanoseconds;
    }
}

// For a kernel that never pauses, whose whole launch is its first wave.
INLINED u64 next_block(Control* control) {
    u64 number = __ldg(&control->started) + blockIdx.x;
    return number < BLOCKS ? number : NONE;
}

INLINED Block* scratch_block(Control* control) { return (Block*)control->scratch + blockIdx.x; }

INLINED int time_left(Control* control) { return __ldg(&control->deadline) - now(); }

INLINED u64 take_block(Control* control, Block* block) {
    if (thread() < (THREADS + 31) / 32) block->paused_lanes[thread()] = 0;
    if (thread() == 0) {
        u64 number = NONE, waiting = __ldg(&control->waiting);
        u32 slot = 0;
        bool is_first = blockIdx.x < __ldg(&control->first_wave);
        bool is_full = PRINTS && *(volatile u64*)&control->text_reserved > control->text_size;
        if (is_first || (time_left(control) > 0 && !is_full)) {
            u64 ticket = is_first ? blockIdx.x : atomicAdd(&control->taken, 1);
            if (ticket < waiting) {
                slot = control->queue[(u32)(control->head + ticket) & (2 * (u32)control->slot_count - 1)] + 1;
                number = control->slots[slot - 1].owner - 1;
                control->slots[slot - 1].is_queued = 0;
            } else if (ticket - waiting < BLOCKS - __ldg(&control->started)) {
                number = __ldg(&control->started) + ticket - waiting;
            }
        }
        block->number = number, block->slot = slot, block->is_resuming = slot, block->is_paused = block->left = 0;
    }
    __syncthreads();
    return block->number;
}

INLINED u32 is_resuming(Block* block) { return block->is_resuming; }

// Saved registers and memory may hold pointers, which cannot be told from numbers. So nothing may have moved.
INLINED u32 has_moved(Control* control, Block* block, u64 addresses) {
    if (control->slots[block->slot - 1].addresses == addresses) return 0;
    report(control, MOVED, 0, block->number);
    return 1;
}

INLINED u32 take_place(Control* control, Block* block) {
    u32 *words = saved_words(control, block), place = *words;
    *words = 0;
    return place;
}

// Returns whether there is a slot. None is freed during a launch, so all of a block's threads find the same one.
INLINED u32 pause(Control* control, Block* block, u32 place, u64 addresses) {
    u32 slot = ((volatile Block*)block)->slot, count = (u32)control->slot_count;
    for (u32 probe = 0; !slot && probe < count; probe++) {
        u32 index = ((u32)block->number + probe) & (count - 1);
        u64 owner = *(volatile u64*)&control->slots[index].owner;
        if (!owner) owner = atomicCAS(&control->slots[index].owner, 0, block->number + 1);
        if (!owner || owner == block->number + 1) slot = index + 1;
    }
    if (!slot) {
        report(control, NO_SLOT, 0, block->number);
        return 0;
    }
    block->slot = slot;
    *saved_words(control, block) = place;
    atomicOr(&block->paused_lanes[thread() / 32], 1u << thread() % 32);
    if (!((volatile Block*)block)->is_paused && !atomicExch(&block->is_paused, 1)) {
        control->slots[slot - 1].is_queued = 1, control->slots[slot - 1].addresses = addresses;
        control->queue[(u32)atomicAdd(&control->tail, 1) & (2 * count - 1)] = slot - 1;
    }
    __threadfence_block();
    return 1;
}

INLINED u32 is_paused(Block* block) { return ((volatile Block*)block)->is_paused; }

INLINED u32 paused_lanes(Block* block) { return ((volatile Block*)block)->paused_lanes[thread() / 32]; }

INLINED void move_local(Control* control, Block* block, u32 is_saving, u32* local, u32 first, u32 count) {
    u32* words = saved_words(control, block) + (u64)first * THREADS;
    for (u32 n = 0; n < count; n++)
        if (is_saving) words[(u64)n * THREADS] = local[n];
        else local[n] = words[(u64)n * THREADS];
}

// Whether this thread is the last to leave a block that has paused, and so must save its shared memory.
INLINED u32 is_last(Block* block) {
    __threadfence_block();
    if (atomicAdd(&block->left, 1) != THREADS - 1) return 0;
    __threadfence_block();
    return ((volatile Block*)block)->is_paused;
}

template <typename T>
static __device__ void copy(char* to, char* from, u32 size, u32 first, u32 stride) {
    for (u32 n = first; n < size / sizeof(T); n += stride) ((T*)to)[n] = ((T*)from)[n];
}

// One thread saves, and all load.
INLINED void move_shared(Control* control, Block* block, u32 is_saving, char* shared, u32 offset, u32 size) {
    char* saved = control->saved + (((volatile Block*)block)->slot - 1) * SLOT_BYTES + offset;
    char *to = is_saving ? saved : shared, *from = is_saving ? shared : saved;
    u32 first = is_saving ? 0 : thread(), stride = is_saving ? 1 : THREADS;
    if (size % 16 == 0) copy<uint4>(to, from, size, first, stride);
    else if (size % 4 == 0) copy<u32>(to, from, size, first, stride);
    else copy<char>(to, from, size, first, stride);
}

INLINED void fail(Control* control, u64 block, u32 site) { report(control, FAILED, site, block); }

// The user's pointers have fixed windows, as pointers.py says.
static __device__ const char* real(const char* pointer) {
    u32 window = (u64)pointer >> 32, offset = (u64)pointer;
    if (window == 0xF0000001) return (const char*)__cvta_local_to_generic(offset);
    if (window == 0xF0000002) return (const char*)__cvta_shared_to_generic(offset);
    return window == 0xF0000003 ? (const char*)__cvta_constant_to_generic(offset) : pointer;
}

// A string is its bytes and a zero, in whole words. With no `to`, this only counts them.
static __device__ u32 put_string(u64* to, const char* text, u64 most) {
    u32 length = 0;
    for (text = text ? text : "(null)"; length < most && text[length]; length++)
        if (to) ((char*)to)[length] = text[length];
    for (u32 n = length; to && n < length / 8 * 8 + 8; n++) ((char*)to)[n] = 0;
    return length / 8 + 1;
}

// The format, then a word for each number and a string for each %s. Returns the words, and counts the arguments.
static __device__ u32 put_call(u64* to, const char* format, const char* arguments, u32& count) {
    u32 words = put_string(to, format, NONE), offset = 0;
    count = 0;
    for (const char* c = format; *c; c++) {
        if (*c != '%' || *++c == '%') continue;
        bool is_long = false;
        u64 precision = NONE;
        for (; *c; c++) {
            char lower = *c | 32;
            bool is_float = lower == 'a' || lower == 'e' || lower == 'f' || lower == 'g';
            bool is_integer = *c == '*' || *c == 'c' || *c == 'd' || *c == 'i' || *c == 'o' || *c == 'u' || lower == 'x';
            is_long |= *c == 'l' && (LONG_BYTES == 8 || c[1] == 'l') || *c == 'z' || *c == 'j' || *c == 't';
            if (*c == '.') precision = 0;
            else if (*c >= '0' && *c <= '9' && precision != NONE) precision = 10 * precision + *c - '0';
            if (!is_float && !is_integer && *c != 's' && *c != 'p') continue;
            u32 size = is_integer && (!is_long || *c == '*' || *c == 'c') ? 4 : 8;
            offset = (offset + size - 1) / size * size;
            u64 value = size == 4 ? *(const u32*)(arguments + offset) : *(const u64*)(arguments + offset);
            offset += size, count++;
            if (*c == 's') {
                words += put_string(to ? to + words : to, real((const char*)value), precision);
            } else {
                if (to) to[words] = value;
                words++;
            }
            if (*c != '*') break;
            if (precision != NONE) precision = (int)value < 0 ? NONE : value;
        }
        if (!*c) break;
    }
    return words;
}

// Returns what printf does, or -1 if the buffer is full.
INLINED int print(Control* control, u64 block, u64 barriers, u32 site, const char* format, const char* arguments) {
    u32 count;
    format = real(format), arguments = real(arguments);
    u64 size = 8 * (4 + put_call(0, format, arguments, count)), at = atomicAdd(&control->text_reserved, size);
    if (at + size > control->text_size) {
        atomicMin(&control->text_end, at);
        if (size > control->text_size) report(control, LONG_LINE, site, block);
        return -1;
    }
    u64* words = (u64*)(control->text + at);
    words[0] = size | (u64)site << 32, words[1] = block, words[2] = barriers, words[3] = thread();
    put_call(words + 4, format, arguments, count);
    return count;
}
