// Kernels that were written with no thought of pausing. Each takes (out, n).
typedef unsigned int u32;
typedef unsigned long long u64;
#define KERNEL(name) extern "C" __global__ void name(u64* out, int n)
#define ME (blockIdx.x * blockDim.x + threadIdx.x)

static __device__ double3 slope(double3 v) { return {10 * (v.y - v.x), v.x * (28 - v.z) - v.y, v.x * v.y - 8.0 / 3 * v.z}; }
static __device__ double3 moved(double3 v, double h, double3 k) { return {v.x + h * k.x, v.y + h * k.y, v.z + h * k.z}; }

KERNEL(lorenz) {  // By the midpoint method.
    double3 v = {1 + ME * 1e-7, 1, 20};
    for (int i = 0; i < n; i++) v = moved(v, 0.005, slope(moved(v, 0.0025, slope(v))));
    out[ME] = __double_as_longlong(v.x + v.y + v.z);
}

KERNEL(logistic) {
    float x = 0.1f + ME * 1e-7f;
    for (int i = 0; i < n; i++) x = 3.99f * x * (1 - x);
    out[ME] = __float_as_uint(x);
}

KERNEL(collatz) {
    __shared__ u64 delays[256];
    u64 delay = 0, stride = gridDim.x * blockDim.x;
    for (u64 start = 1 + ME; start < n * stride; start += stride)
        for (u64 x = start; x != 1; delay++) x = x & 1 ? 3 * x + 1 : x / 2;
    delays[threadIdx.x] = delay;
    for (int half = blockDim.x / 2; __syncthreads(), half; half /= 2)
        if (threadIdx.x < half) delays[threadIdx.x] += delays[threadIdx.x + half];
    if (threadIdx.x == 0) out[blockIdx.x] = delays[0];
}

static __device__ float4 body(int k) { return {__sinf(k), __cosf(k * 1.3f), __sinf(k * 0.7f), 1}; }

KERNEL(n_body) {
    __shared__ float4 tile[256];
    float4 own = body(ME);
    float3 pull = {0, 0, 0};
    for (int first = 0; first < n; first += blockDim.x) {
        tile[threadIdx.x] = body(first + threadIdx.x);
        __syncthreads();
        for (int j = 0; j < blockDim.x; j++) {
            float dx = tile[j].x - own.x, dy = tile[j].y - own.y, dz = tile[j].z - own.z;
            float r = rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f), w = tile[j].w * r * r * r;
            pull.x += dx * w, pull.y += dy * w, pull.z += dz * w;
        }
        __syncthreads();
    }
    out[ME] = __float_as_uint(pull.x + pull.y + pull.z);
}

KERNEL(nested) {
    u32 hits = 0;
    for (int a = 0; a < n; a++)
        for (int b = 0; b < n; b++)
            for (int c = b; c < n; c++)
                for (int d = 0; d < n; d++) {
                    u32 h = (ME * 2654435761u + a) * 40503u ^ (b * 69069u + c) * 1664525u ^ d * 22695477u;
                    h = (h ^ h >> 15) * 2246822519u;
                    if ((h ^= h >> 13) < 1000) hits += h;
                }
    out[ME] = hits;
}

KERNEL(queens) {  // Each thread places the first five, and searches with a stack.
    u32 all = (1 << n) - 1, columns[20], left[20], right[20], open[20], number = ME, found = 0;
    columns[0] = left[0] = right[0] = 0;
    int depth = 0;
    for (u32 bit; depth < 5; depth++, number /= n) {
        if ((bit = 1 << number % n) & (columns[depth] | left[depth] | right[depth])) return;
        columns[depth + 1] = columns[depth] | bit, left[depth + 1] = (left[depth] | bit) << 1;
        right[depth + 1] = (right[depth] | bit) >> 1;
    }
    for (open[5] = all & ~(columns[5] | left[5] | right[5]); depth >= 5;) {
        u32 bit = open[depth] & -open[depth];
        if (!bit) {
            found += depth-- == n;
            continue;
        }
        open[depth] ^= bit;
        columns[depth + 1] = columns[depth] | bit, left[depth + 1] = (left[depth] | bit) << 1;
        right[depth + 1] = (right[depth] | bit) >> 1, depth++;
        open[depth] = all & ~(columns[depth] | left[depth] | right[depth]);
    }
    out[ME] = found;
}

KERNEL(ring) {
    __shared__ float u[256];
    int t = threadIdx.x;
    u[t] = t + blockIdx.x;
    for (int i = 0; i < n; i++) {
        __syncthreads();
        float next = 0.3f * (u[(t + 1) & 255] + u[(t + 255) & 255]) + __sinf(u[t] * 9);
        __syncthreads();
        u[t] = next;
    }
    out[ME] = __float_as_uint(u[t]);
}

KERNEL(short_blocks) {
    u32 h = ME;
    for (int i = 0; i < n; i++) h = (h ^ h >> 15) * 2246822519u + i;
    if (h < 4096) atomicAdd(out + h, ME);
}

KERNEL(no_loop) {
    u32 h = ME + n;
#pragma unroll
    for (int i = 0; i < 64; i++) h = (h ^ h >> 15) * 2246822519u + i;
    if (h < 4096) atomicAdd(out + h, ME);
}

KERNEL(lattice) {  // A loop of constant length, with barriers, that the compiler unrolls in part.
    __shared__ float edge[129];
    float row[9];
    for (int k = 0; k < 8; k++) row[k] = __sinf(ME * 8 + k + out[ME] % 7);
    edge[128] = 0;
#pragma unroll 8
    for (int level = 0; level < 2000; level++) {
        edge[threadIdx.x] = row[0];
        __syncthreads();
        row[8] = edge[threadIdx.x + 1];
        __syncthreads();
        for (int k = 0; k < 8; k++) row[k] = 0.499f * row[k] + 0.5f * row[k + 1];
    }
    out[ME] = __float_as_uint(row[0]);
}

KERNEL(scan) {  // Loops of a few turns around a shuffle, whose length is an argument.
    __shared__ u32 sums[32];
    u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, sum = out[ME] + ME;
    for (int reach = 1; reach < n; reach *= 2) {
        u32 below = __shfl_up_sync(~0u, sum, reach);
        if (lane >= reach) sum += below;
    }
    if (lane == 31) sums[warp] = sum;
    __syncthreads();
    for (int earlier = 0; earlier < warp; earlier++) sum += sums[earlier];
    out[ME] = sum;
}

KERNEL(product) {  // Of matrices, in tiles, with as many threads and registers as fit.
    __shared__ float left[32][32], right[32][32];
    const float* cells = (const float*)(out + (1 << 20));
    int x = threadIdx.x % 32, y = threadIdx.x / 32;
    float sum = 0;
    for (int k = 0; k < n; k += 32) {
        left[y][x] = cells[(blockIdx.x / 64 * 32 + y) * 256 + k + x] + y;
        right[y][x] = cells[(k + y) * 64 + blockIdx.x % 64 * 32 + x] + k;
        __syncthreads();
        for (int j = 0; j < 32; j++) sum += left[y][j] * right[j][x];
        __syncthreads();
    }
    atomicAdd(out + ME % (1 << 20), __float_as_uint(sum));
}

KERNEL(reduction) {  // A loop with the grid's stride, and then a tree of barriers.
    __shared__ u64 sums[256];
    u64 sum = 0;
    for (int i = ME; i < n; i += gridDim.x * blockDim.x) sum += out[(1 << 20) + i % (1 << 20)] + i;
    sums[threadIdx.x] = sum;
    for (int half = blockDim.x / 2; __syncthreads(), half; half /= 2)
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    if (threadIdx.x == 0) out[blockIdx.x] += sums[0];
}

KERNEL(walk) {  // A warp walks a tree as one, by votes, so nothing is known of the loop's length.
    u32 node = 1, h = ME;
    for (int left = n; left;) {
        h = (h ^ h >> 15) * 2246822519u + out[(1 << 20) + node];
        if (node < 1 << 19 && __any_sync(~0u, h % 16 == 0)) node = 2 * node + (__shfl_sync(~0u, h, 0) >> 31);
        else node = 1, left--;
    }
    out[ME] = h;
}

KERNEL(bisection) {  // Blocks of some microseconds, with a loop that depends on data.
    u32 low = 0, high = n + out[1 << 20], wanted = ME * 2654435761u % n;
    while (high - low > 1) {
        u32 middle = (low + high) / 2;
        if (middle + out[(1 << 20) + middle] > wanted) high = middle;
        else low = middle;
    }
    if (low < 4096) atomicAdd(out + low, ME);
}

KERNEL(uneven) {  // A bounded loop, which runs a hundred times as long in some stretches of the grid.
    u32 h = ME, turns = blockIdx.x / 50000 % 4 == 3 + out[1 << 20] ? n : n / 100;
    for (u32 i = 0; i < min(turns, n); i++) h = (h ^ h >> 15) * 2246822519u + i;
    if (h < 4096) atomicAdd(out + h, ME);
}

KERNEL(sines) {  // Each sine holds a short loop for large arguments, whose counter the compiler may widen.
    float sum = 0, step = ME * 1e-6f;
    for (int i = 0; i < n; i++) sum += sinf(step * i) * cosf(step + i % 64);
    atomicAdd(out + ME % (1 << 20), __float_as_uint(sum));
}

KERNEL(sampling) {  // One thread may run a long loop alone, so the next barriers must count their threads.
    __shared__ u32 sums[256], total;
    u32 t = threadIdx.x;
    for (int draw = blockIdx.x; draw < n; draw += gridDim.x) {
        u32 wanted = draw * 2654435761u % (800 * blockDim.x), chunk = 0;
        if (t == 0) total = 0;
        for (; __syncthreads(), total <= wanted; chunk++) {
            sums[t] = (draw + chunk * blockDim.x + t) * 2246822519u >> 24;
            for (u32 step = 1; __syncthreads(), step < blockDim.x; step *= 2) {
                u32 left = t >= step ? sums[t - step] : 0;
                __syncthreads();
                sums[t] += left;
            }
            if (t == blockDim.x - 1) total += sums[t];
        }
        while (t == 0 && out[(3 << 17) + chunk]) chunk++;
        out[ME] += chunk + sums[t];
        __syncthreads();
    }
}

KERNEL(escape) {  // Blocks of a microsecond or two, with a loop whose bound is in memory.
    float x = 0, y = 0, a = ME % 2048 / 700.f - 2, b = ME / 2048 / 400.f - 1.25f;
    int turn = 0, most = n + out[(1 << 21) - 1];
    for (; turn < most && x * x + y * y < 4; turn++) {
        float next = x * x - y * y + a;
        y = 2 * x * y + b;
        x = next;
    }
    out[ME] = turn;
}

KERNEL(witnesses) {  // Loops in a row, which lanes leave one by one. They must meet again after each.
    for (int turn = 0; turn < n; turn++) {
        u32 number = (ME * 2654435761u + turn * 40503u) >> (8 + ME % 16) | 3, odd = number - 1, twos = 0, passed = 0;
        while (odd % 2 == 0) odd /= 2, twos++;
#pragma unroll
        for (u32 base = 2; base < 5; base++) {
            if (base % number == 0) continue;
            unsigned long long x = 1, square = base;
            for (u32 left = odd; left; left /= 2, square = square * square % number)
                if (left & 1) x = x * square % number;
            for (u32 k = 1; k < twos && x != 1 && x != number - 1; k++) x = x * x % number;
            passed += x == 1 || x == number - 1;
        }
        out[ME] += passed;
    }
}

KERNEL(bytes) {  // Too few threads to hide a load, so all of a turn's must start together. That takes registers.
    const unsigned char* text = (const unsigned char*)(out + (1 << 20)) + ME * 64;
    unsigned long long h = ME;
    for (int turn = 0; turn < n + text[0]; turn++) {
        unsigned long long low = 0, high = 0;
        const unsigned char* at = text + turn % 4 * 16;
        for (int k = 0; k < 8; k++) low = low << 8 | at[k], high = high << 8 | at[8 + k];
        h = (h ^ h >> 29 ^ low) * 0x9E3779B97F4A7C15 + high;
    }
    out[ME] = h;
}
