// What a pausable kernel needs beside its own code. The rewriter inlines these functions.
//
// A launch's blocks each take one of the user's blocks: first those that wait in the queue, then new ones.
// A block that pauses keeps its threads in a slot, and joins the end of the queue.
//
// A checkpoint keeps the rewritten kernel, so these structs and `slicewise_next` are part of the store's format.

typedef unsigned int u32;
typedef unsigned long long u64;
#define INLINED extern "C" __device__ __noinline__
#define ROLLED _Pragma("unroll 1")  // Unrolled, these loops would take more registers than most kernels do.

enum Error : u32 { NO_ERROR, FAILED, MOVED, NO_SLOT, LONG_LINE };

struct Slot {
    u64 owner;      // The block's number plus one, or 0 while the slot is free.
    u64 addresses;  // A digest of where the block's shared and local variables lay.
    u32 is_queued;
    u32 position;   // Which of its launch's blocks it was when it paused, plus one.
};

// What the launches that share one deadline tell the host. It starts as zeros. `REPORT` in runtime.py is the same.
struct Report {
    u64 due;            // The number of the user's launch that is to be worked on next.
    u64 begun;          // How many of the user's blocks were begun.
    u64 began, ended;   // On the device's clock.
    u64 started, waiting;  // Of the launch that is due.
    u64 has_run;
    u64 text_taken;     // A count of calls, and below it one of their words.
    u64 text_cut;       // The first call that found no room, inverted, or 0.
    u64 error, error_site, error_launch, error_block, error_thread;
};

struct Call {  // `CALL` in runtime.py is the same.
    u64 launch, block, barriers;
    u32 start, size;
    u32 thread, site;
};

struct Grid {
    u32 extents[4];  // The user's x, y and z.
};

struct Control {  // One for each kernel. `CONTROL` in runtime.py is the same, but for `taken`.
    u32 deadline, budget;
    u32 first_wave;          // With no first wave, a launch does nothing.
    u32 syncs_grid;          // Then no block resumes until all have begun, since it might only wait for those.
    u64 first_block;         // Only a kernel of format 2 with no loop reads it, and brings its own `slicewise_next`.
    u64 blocks, started;     // Of the user's grid.
    u64 unused;
    u64 waiting;             // How many of this launch's first blocks resume.
    u64 head, tail;          // Of the queue, which is a ring of twice as many entries as there are slots.
    u64 slot_count;
    Slot* slots;
    u32* queue;
    char* saved;
    char* scratch;
    u64 most_calls, most_words;
    Call* calls;  // Their words follow them.
    Report* report;
    u64 launch, following;
    Grid grid;
    u64 closed_at;  // What `taken` was when it was closed.
    u32* seats;     // If any blocks resume, the ticket of each in the first wave. As many words again are for `seat`.
    // How many blocks have begun. It has a cache line to itself, since an atomic drops its line from the nearest cache.
    alignas(128) u64 taken;
};
static_assert(sizeof(Control) == CONTROL_BYTES, "runtime.py has its size");

struct Block {  // In shared memory if there is room.
    u64 number;
    u32 slot;  // Plus one, or 0 for none.
    u32 is_resuming, is_paused, left;
    u32 first_look;      // The count of cycles at which its threads first read the time.
    u32 next_looks[32];  // The same from then on, for warps that are in step.
    u32 index[3];   // The user's `blockIdx`.
    u32 paused_lanes[32];
    u32 waiting_warps;  // A bit for each warp of which a lane has paused while it may wait for another.
};

const u64 NONE = ~0ull;
const u64 CLOSED = 1ull << 63;  // In `taken`, once no more blocks may begin.
const u32 EMPTY = ~0u;

// Saying where memory is spares the code and the registers for the other places that a pointer could lead to.
template <typename T>
static __device__ T* global(T* pointer) {
    __builtin_assume(__isGlobal((const void*)pointer));
    return pointer;
}

static __device__ Block* placed(Block* block) {
    __builtin_assume(BLOCK_IS_SHARED ? __isShared(block) : __isGlobal(block));
    return block;
}

static __device__ u32 thread() {
    return threadIdx.x + BLOCK_X * ((BLOCK_Y > 1 ? threadIdx.y : 0) + BLOCK_Y * (BLOCK_Z > 1 ? threadIdx.z : 0));
}

static __device__ u32 now() {
    u32 time;
    asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(time));
    return time;
}

static __device__ u32 cycles() {
    u32 count;
    asm volatile("mov.u32 %0, %%clock;" : "=r"(count));
    return count;
}

static __device__ void report(Control* control, Error error, u32 site, u64 block) {
    Report* to = global(control->report);
    if (atomicCAS(&to->error, NO_ERROR, error) == NO_ERROR)
        to->error_site = site, to->error_launch = control->launch, to->error_block = block, to->error_thread = thread();
}

// Words are interleaved among a block's threads. The first is the place at which the thread paused, or 0.
static __device__ u32* saved_words(Control* control, Block* block) {
    return (u32*)(global(control->saved) + (block->slot - 1) * SLOT_BYTES + SHARED_BYTES) + thread();
}

// The slot of a block that waits.
static __device__ u32 queued(Control* control, u64 ticket) {
    return global(control->queue)[(u32)(control->head + ticket) & (2 * (u32)control->slot_count - 1)];
}

static __device__ void close(Control* control) {
    u64 taken = atomicOr(&control->taken, CLOSED);
    if (!(taken & CLOSED)) control->closed_at = taken;
}

// Gives each block that resumes its old position in the grid, and so as a rule its old multiprocessor. Otherwise some of
// those would be left with far more work than others. The other tickets of the first wave fill the gaps.
static __device__ void seat(Control* control, u32 first_wave) {
    __shared__ u32 standing, seated;
    u32 *seats = global(control->seats), *others = seats + first_wave, waiting = min(control->waiting, (u64)first_wave);
    if (!threadIdx.x) standing = seated = 0;
    for (u32 n = threadIdx.x; n < first_wave; n += blockDim.x) seats[n] = EMPTY;
    __syncthreads();
    for (u32 ticket = threadIdx.x; ticket < first_wave; ticket += blockDim.x) {
        u32 position = ticket < waiting ? global(control->slots)[queued(control, ticket)].position - 1 : EMPTY;
        if (position >= first_wave || atomicCAS(seats + position, EMPTY, ticket) != EMPTY)
            others[atomicAdd(&standing, 1)] = ticket;
    }
    __syncthreads();
    for (u32 n = threadIdx.x; n < first_wave; n += blockDim.x)
        if (__ldcg(seats + n) == EMPTY) seats[n] = others[atomicAdd(&seated, 1)];
}

// After a launch: frees the slots of blocks that have ended, and moves `due` on if all have. Each thread has its own copies.
static __device__ void settle(Control& control, u64& due, Report& report) {
    u64 taken = control.taken & CLOSED ? control.closed_at : control.taken, resumed = min(taken, control.waiting);
    ROLLED for (u64 n = threadIdx.x; n < resumed; n += blockDim.x) {
        Slot* slot = global(control.slots) + queued(&control, n);
        if (!slot->is_queued) slot->owner = 0;
    }
    u64 started = min(control.blocks, control.started + taken - resumed);
    report.begun += started - control.started;
    control.head += resumed;
    report.waiting = control.tail - control.head;
    control.waiting = control.syncs_grid && started < control.blocks ? 0 : report.waiting;
    bool is_finished = started == control.blocks && !control.waiting;
    report.started = control.started = is_finished ? 0 : started;
    if (is_finished && !report.error) due = control.following;
}

// Notes the time, and returns whether more may begin.
static __device__ bool has_time(Report& report, u64 budget) {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(report.ended));
    if (!report.began) report.began = report.ended;
    return !report.has_run || (report.ended < report.began + budget && !report.text_cut);
}

// The gate between launches, with which the host can queue several without knowing how far each will come. It lets the
// next launch work, but only if that is due, and there is time.
//
// The first wave of a launch takes its work by position, and whatever the time. If those blocks raced for it, the last
// few of a kernel would crowd onto the multiprocessors that start first. All of a direct launch is its first wave, and
// it works only if the host was right that it begins at block `first`.
extern "C" __global__ void slicewise_next(Control* last, u64* due, Report* report, Call* calls, u64 budget,
                                          Control* next, u64 launch, u64 following, u64 first_wave, Grid grid,
                                          u64 first) {
    // The device idles during each trip to memory, so all is read at once, and before any thread writes.
    Control ended = last ? *last : Control{};
    Report told = *report;
    u64 number = *due, started = next ? next->started : 0, waiting = next ? next->waiting : 0;
    __syncthreads();
    if (ended.first_wave) settle(ended, number, told);
    if (next == last) started = ended.started, waiting = ended.waiting;
    bool is_open = false;
    if (!threadIdx.x) {
        if (ended.first_wave)
            last->head = ended.head, last->started = ended.started, last->waiting = ended.waiting, last->first_wave = 0;
        bool is_due = next && launch == number && (first == NONE || (first == started && !waiting));
        is_open = has_time(told, budget) && is_due && !told.error;
        told.has_run |= is_open, told.due = *due = number;
        *report = told;
    }
    if (is_open) {
        next->deadline = told.began + budget, next->budget = budget;
        next->taken = next->first_wave = first_wave;
        next->calls = calls, next->report = report, next->launch = launch, next->following = following;
        next->grid = grid, next->blocks = (u64)grid.extents[0] * grid.extents[1] * grid.extents[2];
    }
    if (__syncthreads_or(is_open && waiting)) seat(next, first_wave);
}

INLINED u32 is_open(Control* control) { return __ldg(&global(control)->first_wave); }

// For a kernel whose grid is known only at the launch. `BLOCKS` then reads the `Control` too.
INLINED u32 grid_extent(Control* control, u32 axis) { return __ldg(&global(control)->grid.extents[axis]); }

// Whether the user's blocks cannot all run at once.
INLINED u32 is_crowded(Control* control) { return __ldg(&global(control)->first_wave) < BLOCKS; }

INLINED Block* scratch_block(Control* control) { return (Block*)control->scratch + blockIdx.x; }

// The clock wraps every four seconds, for which a launch may well be held up.
INLINED int time_left(Control* control) {
    control = global(control);
    u32 left = __ldg(&control->deadline) - now();
    return left <= __ldg(&control->budget) ? left : 0;
}

// No GPU at work runs fewer than a quarter of a cycle in a nanosecond.
static __device__ u32 look_again(int left) { return cycles() + min(left >> 2, MOST_CYCLES) - 1; }

INLINED u32 next_look(int left) { return look_again(left); }

INLINED u32 first_look(Block* block) { return placed(block)->first_look; }

INLINED u32 warps_look(Block* block) { return placed(block)->next_looks[thread() / 32]; }

INLINED void set_warps_look(Block* block, u32 cycles) { placed(block)->next_looks[thread() / 32] = cycles; }

INLINED u32 block_index(Block* block, u32 axis) { return placed(block)->index[axis]; }

template <typename Number>
static __device__ void set_index(Block* block, Number number, u32 width, u32 height) {
    bool is_row = GRID_Y == 1 && GRID_Z == 1;
    Number row = is_row ? 0 : number / width, plane = GRID_Z == 1 ? 0 : row / height;
    block->index[0] = number - row * width, block->index[1] = row - plane * height, block->index[2] = plane;
}

// A block that finds the time to be up has its ticket already, so it begins, but lets no other.
INLINED u64 take_block(Control* control, Block* block, u32 first_wave) {
    control = global(control), block = placed(block);
    if (thread() < (THREADS + 31) / 32) block->paused_lanes[thread()] = 0;
    if (thread() == 0) {
        // The whole block waits for these, so none depends on another.
        bool is_first = blockIdx.x < first_wave;
        u64 ticket = is_first ? blockIdx.x : atomicAdd(&control->taken, 1);
        u64 number = NONE, waiting = __ldg(&control->waiting), started = __ldg(&control->started), blocks = BLOCKS;
        u32 width = GRID_X ? GRID_X : __ldg(&control->grid.extents[0]);
        u32 height = GRID_Y ? GRID_Y : __ldg(&control->grid.extents[1]);
        u32 slot = 0, is_gate_open = __ldg(&control->first_wave);
        int left = time_left(control);
        block->first_look = look_again(left);
        if (is_gate_open && !(ticket & CLOSED)) {
            if (!left && !is_first) close(control);
            if (is_first && waiting) ticket = global(control->seats)[ticket];
            if (ticket < waiting) {
                slot = queued(control, ticket) + 1;
                number = global(control->slots)[slot - 1].owner - 1;
                global(control->slots)[slot - 1].is_queued = 0;
            } else if (ticket - waiting < blocks - started) {
                number = started + ticket - waiting;
            }
        }
        block->number = number, block->slot = slot, block->is_resuming = slot, block->is_paused = block->left = 0;
        block->waiting_warps = 0;
        if (blocks >> 32) set_index<u64>(block, number, width, height);
        else set_index<u32>(block, number, width, height);
    }
    __syncthreads();
    return block->number;
}

INLINED u32 is_resuming(Block* block) { return placed(block)->is_resuming; }

// Saved registers and memory may hold pointers, which cannot be told from numbers. So nothing may have moved.
INLINED u32 has_moved(Control* control, Block* block, u64 addresses) {
    control = global(control), block = placed(block);
    if (global(control->slots)[block->slot - 1].addresses == addresses) return 0;
    report(control, MOVED, 0, block->number);
    return 1;
}

INLINED u32 take_place(Control* control, Block* block) {
    control = global(control), block = placed(block);
    u32 *words = saved_words(control, block), place = *words;
    *words = 0;
    return place;
}

// Returns whether there is a slot. None is freed during a launch, so all of a block's threads find the same one.
INLINED u32 pause(Control* control, Block* block, u32 place, u64 addresses) {
    control = global(control), block = placed(block);
    u32 slot = ((volatile Block*)block)->slot, count = (u32)control->slot_count;
    // Neighbouring blocks pause together, so with a stride of 1 a search could pass a whole wave's slots.
    u32 stride = (u32)block->number * 0x9E3779B9 >> 12 | 1;
    ROLLED for (u32 probe = 0; !slot && probe < count; probe++) {
        u32 index = ((u32)block->number + probe * stride) & (count - 1);
        u64 owner = *(volatile u64*)&global(control->slots)[index].owner;
        if (!owner) owner = atomicCAS(&global(control->slots)[index].owner, 0, block->number + 1);
        if (!owner || owner == block->number + 1) slot = index + 1;
    }
    if (!slot) {
        report(control, NO_SLOT, 0, block->number);
        return 0;
    }
    atomicExch(&block->slot, slot);  // Other threads may be reading it.
    *saved_words(control, block) = place;
    atomicOr(&block->paused_lanes[thread() / 32], 1u << thread() % 32);
    if (!((volatile Block*)block)->is_paused && !atomicExch(&block->is_paused, 1)) {
        Slot* own = global(control->slots) + slot - 1;
        own->is_queued = 1, own->addresses = addresses, own->position = blockIdx.x + 1;
        if (!time_left(control) || (PRINTS && __ldcg(&global(control->report)->text_cut))) close(control);
        global(control->queue)[(u32)atomicAdd(&control->tail, 1) & (2 * count - 1)] = slot - 1;
    }
    __threadfence_block();
    return 1;
}

INLINED u32 is_paused(Block* block) { return ((volatile Block*)placed(block))->is_paused; }

INLINED u32 paused_lanes(Block* block) { return ((volatile Block*)placed(block))->paused_lanes[thread() / 32]; }

INLINED void note_waiting(Block* block) {
    atomicOr(&placed(block)->waiting_warps, 1u << thread() / 32);
    __threadfence_block();
}

// The paused lanes for which the rest of their warp should pause too. A lane that waits may be waiting for those.
INLINED u32 awaited_lanes(Block* block) {
    volatile Block* own = placed(block);
    u32 lanes = own->paused_lanes[thread() / 32];
    return own->waiting_warps >> thread() / 32 & 1 ? 0 : lanes;
}

INLINED void move_local(Control* control, Block* block, u32 is_saving, u32* local, u32 first, u32 count) {
    control = global(control), block = placed(block);
    __builtin_assume(__isLocal(local));
    u32* words = saved_words(control, block) + (u64)first * THREADS;
    ROLLED for (u32 n = 0; n < count; n++)
        if (is_saving) words[(u64)n * THREADS] = local[n];
        else local[n] = words[(u64)n * THREADS];
}

// Whether this thread is the last to leave a block that has paused, and so must save its shared memory.
INLINED u32 is_last(Block* block) {
    block = placed(block);
    __threadfence_block();
    if (atomicAdd(&block->left, 1) != THREADS - 1) return 0;
    __threadfence_block();
    return ((volatile Block*)block)->is_paused;
}

template <typename T>
static __device__ void copy_as(char* to, char* from, u32 size, u32 first, u32 stride) {
    ROLLED for (u32 n = first; n < size / sizeof(T); n += stride) ((T*)to)[n] = ((T*)from)[n];
}

static __device__ void copy(char* to, char* from, u32 size, u32 first, u32 stride) {
    if (size % 16 == 0) copy_as<uint4>(to, from, size, first, stride);
    else if (size % 4 == 0) copy_as<u32>(to, from, size, first, stride);
    else copy_as<char>(to, from, size, first, stride);
}

// One thread saves, and all load.
INLINED void move_shared(Control* control, Block* block, u32 is_saving, char* shared, u32 offset, u32 size) {
    control = global(control), block = placed(block);
    __builtin_assume(__isShared(shared));
    char* saved = global(control->saved) + (((volatile Block*)block)->slot - 1) * SLOT_BYTES + offset;
    if (is_saving) copy(saved, shared, size, 0, 1);
    else copy(shared, saved, size, thread(), THREADS);
}

INLINED void fail(Control* control, u64 block, u32 site) { report(global(control), FAILED, site, block); }

// The user's pointers have fixed windows, as pointers.py says.
static __device__ const char* real(const char* pointer) {
    u32 window = (u64)pointer >> 32, offset = (u64)pointer;
    if (window == 0xF0000001) return (const char*)__cvta_local_to_generic(offset);
    if (window == 0xF0000002) return (const char*)__cvta_shared_to_generic(offset);
    return window == 0xF0000003 ? (const char*)__cvta_constant_to_generic(offset) : pointer;
}

// A string is its length, and then its bytes in whole words. With no `to`, this only counts the words.
static __device__ u32 put_string(u64* to, const char* text, u64 most) {
    u32 length = 0;
    u64 word = 0;
    for (text = text ? text : "(null)"; length < most && text[length]; length++) {
        word |= (u64)(unsigned char)text[length] << length % 8 * 8;
        if (length % 8 < 7) continue;
        if (to) to[1 + length / 8] = word;
        word = 0;
    }
    if (to && length % 8) to[1 + length / 8] = word;
    if (to) to[0] = length;
    return 1 + (length + 7) / 8;
}

static __device__ bool is_among(char c, const char* set) {
    for (; *set; set++)
        if (c == *set) return true;
    return false;
}

// The format, then a word for each number and a string for each %s. Returns the words, and counts the arguments.
static __device__ u32 put_call(u64* to, const char* format, const char* arguments, u32& count) {
    u32 words = put_string(to, format, NONE), offset = 0;
    count = 0;
    for (const char* c = format; *c; c++) {
        if (*c != '%') continue;
        bool is_long = false;
        u64 precision = NONE;
        while (*++c) {
            is_long |= *c == 'l' && (sizeof(long) == 8 || c[1] == 'l') || *c == 'z' || *c == 'j' || *c == 't';
            if (*c == '.') precision = 0;
            else if (*c >= '0' && *c <= '9' && precision != NONE) precision = 10 * precision + *c - '0';
            if (is_among(*c, "0123456789.-+ #hlLzjt")) continue;
            bool is_integer = is_among(*c, "diouxX");
            if (!is_integer && !is_among(*c, "*csaAeEfFgGp")) break;
            u32 size = *c == '*' || *c == 'c' || (is_integer && !is_long) ? 4 : 8;
            offset = (offset + size - 1) / size * size;
            u64 value = size == 4 ? *(const u32*)(arguments + offset) : *(const u64*)(arguments + offset);
            if (size == 4 && (*c == 'd' || *c == 'i')) value = (int)value;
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

// Returns what printf does, or -1 if the buffer is full. Once one call has found no room, no later one does.
INLINED int print(Control* control, u64 block, u64 barriers, u32 site, const char* format, const char* arguments) {
    control = global(control);
    u32 count;
    format = real(format), arguments = real(arguments);
    u32 size = put_call(0, format, arguments, count);
    if (size > control->most_words) {
        report(control, LONG_LINE, site, block);
        return -1;
    }
    if (((volatile Report*)control->report)->text_cut) return -1;
    u64 taken = atomicAdd(&global(control->report)->text_taken, (1ull << WORD_BITS) + size);
    u64 index = taken >> WORD_BITS, start = taken & (1ull << WORD_BITS) - 1;
    if (index >= control->most_calls || start + size > control->most_words) {
        atomicMax(&global(control->report)->text_cut, ~index);
        return -1;
    }
    global(control->calls)[index] = {control->launch, block, barriers, (u32)start, size, thread(), site};
    put_call((u64*)(control->calls + control->most_calls) + start, format, arguments, count);
    return count;
}
