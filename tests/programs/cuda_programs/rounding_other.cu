__device__ float product(float a, float b) { return a * b; }
__device__ float square_less(float a, float b) { return a * a - b; }
__device__ float wave(float x) { return __sinf(x); }
__device__ float ratio(float a, float b) { return a / (b + a * a) - (float)(a / (b + 3.0)) + __fdividef(b, a); }
