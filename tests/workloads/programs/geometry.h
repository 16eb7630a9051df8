#pragma once
#include <cmath>
#include <ostream>
#include <string>

#ifdef __CUDACC__
#define BOTH __host__ __device__
#else
#define BOTH
#endif

namespace geometry {

struct __align__(8) Body {
    double mass;
    float position[3];
    int visits;

    BOTH float first() const { return position[0]; }
    void reset() { visits = 0; }
};

inline std::string name_of(const Body& body) { return "body " + std::to_string(body.visits); }

BOTH inline int operator-(const Body& a, const Body& b) { return a.visits - b.visits; }

}  // namespace geometry
