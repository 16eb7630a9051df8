// A ray tracer after T. Whitted, "An improved illumination model for shaded display", 1980. It has what most have:
// objects that one kernel makes with `new`, virtual functions, and a function that calls itself for each mirror or pane.
//
//     nvcc -O2 ray_tracer.cu -o ray_tracer && ./ray_tracer [SIDE [SAMPLES]]
//
// This is an ordinary program, which knows nothing of Slicewise. It renders in one launch, and writes picture.ppm.

#include <cstdio>
#include <cstdlib>
#include <vector>

const int BOUNCES = 6, BALLS = 7;
const float NEAR = 1e-3f, FAR = 1e9f;

struct Vector {
    float x, y, z;
    __device__ Vector operator+(Vector b) const { return {x + b.x, y + b.y, z + b.z}; }
    __device__ Vector operator-(Vector b) const { return {x - b.x, y - b.y, z - b.z}; }
    __device__ Vector operator*(Vector b) const { return {x * b.x, y * b.y, z * b.z}; }
    __device__ Vector operator*(float k) const { return {x * k, y * k, z * k}; }
    __device__ float dot(Vector b) const { return x * b.x + y * b.y + z * b.z; }
    __device__ Vector unit() const { return *this * (1 / sqrtf(dot(*this))); }
    __device__ Vector mirrored(Vector normal) const { return *this - normal * (2 * dot(normal)); }
};

struct Ray {
    Vector from, way;
};

struct Material;

struct Hit {
    float distance;
    Vector normal;
    const Material* material;
};

struct Shape {
    // Changes `hit` if the ray meets this shape sooner.
    __device__ virtual void meet(const Ray& ray, Hit& hit) const = 0;
};

struct Material {
    __device__ virtual Vector colour(const Shape& world, Vector point, Vector normal, Vector way, int bounces) const = 0;
};

__device__ Vector trace(const Shape& world, Ray ray, int bounces) {
    Hit hit = {FAR};
    if (bounces) world.meet(ray, hit);
    if (!hit.material) return Vector{0.9f, 0.9f, 1} - Vector{0.6f, 0.4f, 0} * fabsf(ray.way.y);
    return hit.material->colour(world, ray.from + ray.way * hit.distance, hit.normal, ray.way, bounces - 1);
}

struct Ball : Shape {
    Vector centre;
    float radius;
    const Material* material;
    __device__ Ball(Vector centre, float radius, const Material* material) : centre(centre), radius(radius), material(material) {}

    __device__ void meet(const Ray& ray, Hit& hit) const override {
        Vector offset = centre - ray.from;
        float middle = offset.dot(ray.way), square = radius * radius - offset.dot(offset) + middle * middle;
        if (square < 0) return;
        float half = sqrtf(square), distance = middle - half > NEAR ? middle - half : middle + half;
        if (distance > NEAR && distance < hit.distance) hit = {distance, (ray.way * distance - offset).unit(), material};
    }
};

struct Floor : Shape {
    const Material *light, *dark;
    __device__ Floor(const Material* light, const Material* dark) : light(light), dark(dark) {}

    __device__ void meet(const Ray& ray, Hit& hit) const override {
        float distance = ray.way.y < 0 ? -ray.from.y / ray.way.y : FAR;
        if (distance <= NEAR || distance >= hit.distance) return;
        Vector point = ray.from + ray.way * distance;
        hit = {distance, {0, 1, 0}, ((int)floorf(point.x) ^ (int)floorf(point.z)) & 1 ? light : dark};
    }
};

struct Group : Shape {
    const Shape* members[BALLS + 2];
    int count = 0;
    __device__ void add(const Shape* shape) { members[count++] = shape; }

    __device__ void meet(const Ray& ray, Hit& hit) const override {
        for (int k = 0; k < count; k++) members[k]->meet(ray, hit);
    }
};

struct Matte : Material {
    Vector tint;
    __device__ Matte(Vector tint) : tint(tint) {}

    __device__ Vector colour(const Shape& world, Vector point, Vector normal, Vector, int) const override {
        Vector sun = Vector{-2, 4, -1}.unit();
        Hit shade = {FAR};
        world.meet({point, sun}, shade);
        return tint * (0.25f + (shade.material ? 0 : 0.75f * fmaxf(0, normal.dot(sun))));
    }
};

struct Metal : Material {
    Vector tint;
    __device__ Metal(Vector tint) : tint(tint) {}

    __device__ Vector colour(const Shape& world, Vector point, Vector normal, Vector way, int bounces) const override {
        return tint * trace(world, {point, way.mirrored(normal)}, bounces);
    }
};

struct Glass : Material {
    __device__ Vector colour(const Shape& world, Vector point, Vector normal, Vector way, int bounces) const override {
        bool is_leaving = way.dot(normal) > 0;
        if (is_leaving) normal = normal * -1;
        float ratio = is_leaving ? 1.5f : 1 / 1.5f, cosine = -way.dot(normal);
        float square = 1 - ratio * ratio * (1 - cosine * cosine);
        Vector reflected = trace(world, {point, way.mirrored(normal)}, bounces);
        if (square < 0) return reflected;
        Vector refracted = trace(world, {point, way * ratio + normal * (ratio * cosine - sqrtf(square))}, bounces);
        float rest = 1 - cosine, share = 0.04f + 0.96f * rest * rest * rest * rest * rest;  // Schlick's approximation.
        return reflected * share + refracted * (1 - share);
    }
};

__device__ Group* world;

__global__ void build() {
    world = new Group;
    world->add(new Floor(new Matte({0.9f, 0.9f, 0.8f}), new Matte({0.2f, 0.3f, 0.3f})));
    world->add(new Ball({0, 1, 0}, 1, new Glass));
    for (int k = 0; k < BALLS; k++) {
        Vector tint = {0.9f - 0.1f * k, 0.4f + 0.2f * (k % 3), 0.2f + 0.12f * k};
        const Material* material = k % 2 ? (Material*)new Metal(tint) : new Matte(tint);
        world->add(new Ball({1.1f * (k - 3), 0.5f, 2.5f - 0.2f * (k - 3) * (k - 3)}, 0.5f, material));
    }
}

// Each pixel is the mean of a lattice of samples by samples rays.
__global__ void render(unsigned char* picture, int side, int samples) {
    int pixel = blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= side * side) return;
    Vector sum = {0, 0, 0};
    for (int k = 0; k < samples * samples; k++) {
        float x = (pixel % side + (k % samples + 0.5f) / samples) / side, y = (pixel / side + (k / samples + 0.5f) / samples) / side;
        sum = sum + trace(*world, {{0, 2, -6}, Vector{x - 0.5f, 0.35f - y, 1}.unit()}, BOUNCES);
    }
    float shares[] = {sum.x, sum.y, sum.z};
    for (int k = 0; k < 3; k++) picture[3 * pixel + k] = 255 * sqrtf(fminf(1, shares[k] / (samples * samples)));
}

int main(int count, char** arguments) {
    int side = count > 1 ? atoi(arguments[1]) : 1024, samples = count > 2 ? atoi(arguments[2]) : 64;
    std::vector<unsigned char> picture(3 * side * side);
    unsigned char* on_device;
    cudaDeviceSetLimit(cudaLimitStackSize, 3072);
    cudaMalloc(&on_device, picture.size());
    build<<<1, 1>>>();
    render<<<(side * side + 127) / 128, 128>>>(on_device, side, samples);
    if (cudaError_t error = cudaMemcpy(picture.data(), on_device, picture.size(), cudaMemcpyDeviceToHost)) {
        fprintf(stderr, "%s\n", cudaGetErrorString(error));
        return 1;
    }
    FILE* file = fopen("picture.ppm", "wb");
    fprintf(file, "P6 %d %d 255\n", side, side);
    fwrite(picture.data(), 1, picture.size(), file);
    return fclose(file);
}
