// Kernels with function pointers, the heap, recursion and grid.sync(). Each takes (out, n).
#include <cooperative_groups.h>

typedef unsigned int u32;
typedef unsigned long long u64;
#define KERNEL(name) extern "C" __global__ void name(u64* out, int n)
#define ME (blockIdx.x * blockDim.x + threadIdx.x)
#define APART __device__ __noinline__

struct Point {
    float x, y, z;
};

struct Shape {
    __device__ virtual Point moved(Point p, int turns) const = 0;
    __device__ virtual u32 corners() const { return 0; }
    __device__ virtual ~Shape() {}
};

struct Named {
    u32 name = 5;
    __device__ virtual u32 label(u32 x) { return name * x; }
};

struct Circle : Shape {
    float radius = 1.1f;
    __device__ Point moved(Point p, int turns) const override {
        for (int i = 0; i < turns; i++) p = {p.y * radius - p.z / 3, p.x, __sinf(p.z) * p.x + 0.3f};
        return p;
    }
};

struct alignas(64) Square : Named, Shape {
    __device__ Point moved(Point p, int) const override { return {p.z, p.x * p.y + name, p.y / 7}; }
    __device__ u32 corners() const override { return 4 + (u64)this % 64; }
};

struct Pair : Shape {
    Shape *first, *second;
    __device__ Pair(Shape* first, Shape* second) : first(first), second(second) {}
    __device__ Point moved(Point p, int turns) const override { return second->moved(first->moved(p, turns), 2); }
    __device__ u32 corners() const override { return first->corners() + 2 * second->corners(); }
    __device__ ~Pair() { delete first, delete second; }
};

__device__ Shape* shapes[3];
__device__ u32 (*chosen)(u32);

APART u32 halve(u32 x) { return x / 2; }
APART u32 only_stored(u32 x) { return x * x + 3; }

KERNEL(make_shapes) {
    if (ME) return;
    shapes[0] = new Circle, shapes[1] = new Square;
    shapes[2] = new Pair(new Pair(new Square, new Circle), new Square);
    chosen = n ? only_stored : halve;
}

KERNEL(virtual_calls) {
    Point p = {ME / 64.f, 0.5f, 0.25f};
    u32 sum = 0;
    for (int i = 0; i < n; i++) {
        const Shape* shape = shapes[(ME + i) % 3];
        p = shape->moved({p.x / (1 + fabsf(p.x)), p.y / (1 + fabsf(p.y)), p.z / (1 + fabsf(p.z))}, ME % 4);
        sum = 3 * sum + shape->corners() + chosen(i);
    }
    Shape* own = new Pair(new Circle, new Square);
    sum += own->corners();
    delete own;
    out[ME] = sum ^ (u64)__float_as_uint(p.x + p.y * p.z) << 32;
}

APART u32 shift(u32 x) { return x + 5; }
APART u32 settle(u32 x) {
    for (u32 k = x % 4; k; k--) x = 5 * x + k;
    return x;
}
__device__ u32 (*in_memory[2])(u32) = {halve, settle};
__constant__ u32 (*in_constants[2])(u32) = {settle, shift};
#pragma pack(push, 1)
__device__ struct {
    char flag;
    u32 (*function)(u32);
} in_packed = {1, shift};
#pragma pack(pop)

struct Counter {
    u32 count;
    APART u32 plain(u32 x) { return count += x; }
    __device__ virtual u32 overridable(u32 x) { return count ^= x; }
};
__device__ u32 (Counter::*members[2])(u32) = {&Counter::plain, &Counter::overridable};

KERNEL(tables) {
    u32 x = ME;
    Counter counter;
    counter.count = 1;
    for (int i = 0; i < n; i++) {
        x += in_memory[x % 2](x) + in_constants[i % 2](x) + in_packed.function(i);
        x += (counter.*members[x >> 3 & 1])(x) + (in_memory[x % 2] == halve);
    }
    out[ME] = x;
}

// Each thread keeps a list of blocks of many sizes, and would see it if two overlapped.
KERNEL(lists) {
    struct Node {
        Node* next;
        u32 count, words[1];
    }* list = 0;
    u64 sum = 0;
    for (int i = 0; i < 2 * n; i++) {
        if (i < n) {
            u32 count = (ME + i) % 61 ? 1 + (7 * ME + 5 * i) % 9 : 1100;
            Node* node = (Node*)malloc(sizeof(Node) + 4 * count);
            node->next = list, node->count = count, list = node;
            for (u32 k = 0; k < count; k += 1 + k / 4) node->words[k] = ME * 1000 + i + k;
            sum += (u64)node % 16;
        }
        if (list && (i >= n || (ME + i) % 3 == 0)) {
            Node* node = list;
            for (u32 k = 0; k < node->count; k += 1 + k / 4) sum = 3 * sum + node->words[k];
            list = node->next, free(node);
        }
    }
    free(list);
    out[ME] = sum + !malloc(1ull << 40);
}

__device__ u32 place_queens(int size, int row, u32 columns, u32 left, u32 right) {
    if (row == size) return 1;
    u32 count = 0;
    for (u32 open = ~(columns | left | right) & (1 << size) - 1; open; open &= open - 1) {
        u32 bit = open & -open;
        count += place_queens(size, row + 1, columns | bit, (left | bit) << 1, (right | bit) >> 1);
    }
    return count;
}

KERNEL(queens) {
    u32 bit = 1 << ME % n;
    out[ME] = place_queens(n, 1, bit, bit << 1, bit >> 1);
}

// Two functions that call each other in nested loops, with structs, and with pointers into their callers' frames.
APART Point odd(int depth, Point p, u32* above, bool flag);
APART Point even(int depth, Point p, u32* above) {
    u32 own[3] = {above[0], above[1] + 1, above[2] * 3};
    bool flag = own[depth % 3] & 1;
#pragma unroll 1
    for (int i = 0; i < depth; i += 2)
#pragma unroll 1
        for (int j = 0; j < 2; j++) {
            if ((own[j] + i) % 3) p.x = odd(depth - 1 - j, p, own, flag).y * 0.3f + p.z / 3;
            above[j] += flag ? own[i % 3] : settle(j + own[1]);
        }
    return {p.y, p.x * p.z + 0.1f, p.x};
}
APART Point odd(int depth, Point p, u32* above, bool flag) {
    short before = above[flag]++;
    if (depth > 0) p = even(depth - 1, p, above);
    return {p.x + before % 5, p.z * p.y - 0.2f, p.y + place_queens(3 + flag, 2, before & 3, 0, 0)};
}

KERNEL(mutual) {
    __shared__ u32 cells[3 * 128];
    u32* mine = cells + 3 * threadIdx.x;
    mine[0] = ME, mine[1] = n, mine[2] = 7;
    Point p = even(n, {0.1f, ME % 16 / 16.f, 0.7f}, mine);
    p = odd(n / 2, p, mine, ME & 1);
    out[ME] = mine[0] + 5 * mine[1] ^ (u64)__float_as_uint(p.x + p.y) << 32;
}

APART u32 fold(u32* cells, u32 width) {
    if (width == 1) return cells[0];
    if (threadIdx.x < width / 2) cells[threadIdx.x] = 3 * cells[threadIdx.x] + cells[threadIdx.x + width / 2];
    __syncthreads();
    u32 all = fold(cells, width / 2);
    __syncthreads();
    return all * width + __shfl_xor_sync(3u << (threadIdx.x & 30), all + threadIdx.x, 1);
}

KERNEL(recursive_barriers) {
    __shared__ u32 cells[128];
    u32 x = ME;
    for (int i = 0; i < n; i++) {
        cells[threadIdx.x] = x;
        __syncthreads();
        x += fold(cells, blockDim.x);
    }
    out[ME] = x;
}

// What nvcc makes of `alloca`, which NVRTC lacks.
__device__ __forceinline__ void* alloca(size_t size) {
    void* found;
    asm volatile("alloca.u64 %0, %1, 16; cvta.local.u64 %0, %0;" : "=l"(found) : "l"(size));
    return found;
}

APART u32 spread(int depth, u32 x) {
    u32 count = 1 + x % 5, *words = (u32*)alloca(4 * count);
    for (u32 k = 0; k < count; k++) words[k] = x * k + depth;
    if (depth) x += spread(depth - 1, 7 * x + 1);
    u32* more = (u32*)alloca(4 * (1 + x % 3));
    for (u32 k = 0; k <= x % 3; k++) more[k] = words[k % count];
    return x + words[x % count] + more[x / 7 % (1 + x % 3)];
}

KERNEL(allocas) {
    u32 x = ME, *own = (u32*)alloca(4 * n);
    for (int i = 0; i < n; i++) own[i] = x += spread(i % 4, x);
    for (int i = 0; i < n; i++) x = 3 * x + own[(x + i) % n];
    out[ME] = x;
}

KERNEL(grid_barriers) {
    auto grid = cooperative_groups::this_grid();
    u64 me = grid.thread_rank(), x = me + grid.is_valid();
    for (int i = 0; i < n; i++) {
        for (u32 k = (x + blockIdx.x) % 6; k; k = k * 3 / 4) x = 5 * x + k;
        out[me] = x;
        grid.sync();
        x += 3 * out[(me + 5 * blockDim.x / 4 + i) % grid.size()];
        grid.sync();
    }
    out[me] = x;
}
