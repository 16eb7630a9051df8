__device__ float product(float a, float b) { return a * b; }
__device__ float square_less(float a, float b) { return a * a - b; }
__device__ float ratio(float a, float b) { return a / (b + a * a) - (float)(a / (b + 3.0)) + __fdividef(b, a); }

__device__ float wave(float x, int turns) {
    float s = __sinf(x);
    for (int k = turns % 3; k; k--) s = s * s - __fdividef(1.5f, x);
    return s;
}
