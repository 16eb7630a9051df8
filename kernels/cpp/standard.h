// What device code can use of the standard library without nvcc. Each has the type and the value that nvcc gives it.

#include <cuda/std/climits>
#pragma nv_diag_suppress 47  // Some of NVIDIA's macros have other types, and are defined again here.

#ifdef __LP64__
#define SLICEWISE_INT64 long
#define SLICEWISE_FAST long
#define SLICEWISE_SUFFIX(value, sign) value##sign##L
#define SLICEWISE_PRI64 "l"
#undef NULL
#define NULL 0L  // Among overloads and in size, that is as the __null of GCC.
#define RAND_MAX 2147483647
#define LONG_MAX 9223372036854775807L
#define ULONG_MAX 18446744073709551615UL
#else
#define SLICEWISE_INT64 long long
#define SLICEWISE_FAST int
#define SLICEWISE_SUFFIX(value, sign) value##sign##LL
#define SLICEWISE_PRI64 "ll"
#define RAND_MAX 32767
#endif
#define ULLONG_MAX 18446744073709551615ULL

namespace std { namespace chrono {} }

// NVIDIA's header has long long where Linux has long, which would choose other overloads. Macros take the place of those.
#ifndef SLICEWISE_OWN_INTEGERS
#include <cuda/std/cstdint>
#ifdef _LIBCUDACXX_BEGIN_NAMESPACE_STD
#define SLICEWISE_IN_CUDA_STD(...) _LIBCUDACXX_BEGIN_NAMESPACE_STD __VA_ARGS__ _LIBCUDACXX_END_NAMESPACE_STD
#else
#define SLICEWISE_IN_CUDA_STD(...) _CCCL_BEGIN_NAMESPACE_CUDA_STD __VA_ARGS__ _CCCL_END_NAMESPACE_CUDA_STD
#endif
#define SLICEWISE_TYPES(name, type) \
    typedef signed type slicewise_##name; \
    typedef unsigned type slicewise_u##name; \
    SLICEWISE_IN_CUDA_STD(using ::slicewise_##name; using ::slicewise_u##name;) \
    namespace std { using ::slicewise_##name; using ::slicewise_u##name; }
SLICEWISE_TYPES(int64, SLICEWISE_INT64) SLICEWISE_TYPES(int_fast, SLICEWISE_FAST)
#define int64_t slicewise_int64
#define uint64_t slicewise_uint64
#define int_least64_t slicewise_int64
#define uint_least64_t slicewise_uint64
#define int_fast64_t slicewise_int64
#define uint_fast64_t slicewise_uint64
#define intptr_t slicewise_int64
#define uintptr_t slicewise_uint64
#define intmax_t slicewise_int64
#define uintmax_t slicewise_uint64
#define int_fast16_t slicewise_int_fast
#define uint_fast16_t slicewise_uint_fast
#define int_fast32_t slicewise_int_fast
#define uint_fast32_t slicewise_uint_fast
namespace std {
using ::int8_t; using ::int16_t; using ::int32_t; using ::uint8_t; using ::uint16_t; using ::uint32_t;
}
#endif
#ifdef __LP64__
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef long ssize_t;
#endif

#undef INT_FAST16_MIN
#undef INT_FAST16_MAX
#undef UINT_FAST16_MAX
#undef INT_FAST32_MIN
#undef INT_FAST32_MAX
#undef UINT_FAST32_MAX
#undef INT_FAST64_MIN
#undef INT_FAST64_MAX
#undef UINT_FAST64_MAX
#define INT8_C(value) value
#define INT16_C(value) value
#define INT32_C(value) value
#define INT64_C(value) SLICEWISE_SUFFIX(value, )
#define UINT8_C(value) value
#define UINT16_C(value) value
#define UINT32_C(value) value##U
#define UINT64_C(value) SLICEWISE_SUFFIX(value, U)
#define INT64_MIN (-INT64_MAX - 1)
#define INT64_MAX INT64_C(9223372036854775807)
#define UINT64_MAX UINT64_C(18446744073709551615)
#define INTMAX_MAX INT64_MAX
#define INTPTR_MAX INT64_MAX
#define PTRDIFF_MIN INT64_MIN
#define PTRDIFF_MAX INT64_MAX
#define UINTMAX_MAX UINT64_MAX
#define UINTPTR_MAX UINT64_MAX
#define SIZE_MAX UINT64_MAX

#define PRId32 "d"
#define PRIi32 "i"
#define PRIu32 "u"
#define PRIx32 "x"
#define PRIX32 "X"
#define PRId64 SLICEWISE_PRI64 "d"
#define PRIi64 SLICEWISE_PRI64 "i"
#define PRIu64 SLICEWISE_PRI64 "u"
#define PRIx64 SLICEWISE_PRI64 "x"
#define PRIX64 SLICEWISE_PRI64 "X"
#define PRIu8 "u"
#define PRIu16 "u"
#define PRIuPTR PRIu64

#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#define HUGE_VALF INFINITY
#define HUGE_VAL ((double)INFINITY)
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#define MAXFLOAT FLT_MAX
typedef float float_t;
typedef double double_t;

#define FLT_RADIX 2
#define FLT_MANT_DIG 24
#define FLT_DIG 6
#define FLT_DECIMAL_DIG 9
#define FLT_MIN_EXP (-125)
#define FLT_MAX_EXP 128
#define FLT_MIN_10_EXP (-37)
#define FLT_MAX_10_EXP 38
#define FLT_TRUE_MIN 0x1p-149f
#define FLT_MIN 0x1p-126f
#define FLT_MAX 0x1.fffffep127f
#define FLT_EPSILON 0x1p-23f
#define DBL_MANT_DIG 53
#define DBL_DIG 15
#define DBL_DECIMAL_DIG 17
#define DBL_MIN_EXP (-1021)
#define DBL_MAX_EXP 1024
#define DBL_MIN_10_EXP (-307)
#define DBL_MAX_10_EXP 308
#define DBL_TRUE_MIN 0x1p-1074
#define DBL_MIN 0x1p-1022
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_EPSILON 0x1p-52

#define CUDA_VERSION CUDART_VERSION
#define offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))
#pragma nv_diag_default 47

// In C++, mathematics on an integer or on mixed types is done in double. NVRTC would take float, or find it ambiguous.
namespace slicewise_math {
template <class T> struct integer {};
template <class T> struct number : integer<T> {};
template <> struct number<float> { using type = double; };
template <> struct number<double> { using type = double; };
#define SLICEWISE_INTEGER(T) template <> struct integer<T> { using type = double; };
#define SLICEWISE_INTEGERS(T) SLICEWISE_INTEGER(signed T) SLICEWISE_INTEGER(unsigned T)
SLICEWISE_INTEGER(bool) SLICEWISE_INTEGER(char)
SLICEWISE_INTEGERS(char) SLICEWISE_INTEGERS(short) SLICEWISE_INTEGERS(int) SLICEWISE_INTEGERS(long) SLICEWISE_INTEGERS(long long)
template <class T, bool = __is_enum(T)> struct promoted : number<T> {};
template <class T> struct promoted<T, true> : number<int> {};
}
#define SLICEWISE_IF(kind, T) typename slicewise_math::kind<T>::type* = nullptr
#define SLICEWISE_IN_STD(f) namespace std { using ::f; }
#define SLICEWISE_OF_ONE(name) \
    template <class T, SLICEWISE_IF(integer, T)> auto name(T x) -> decltype(name(0.0)) { return name((double)x); } \
    SLICEWISE_IN_STD(name) SLICEWISE_IN_STD(name##f)
#define SLICEWISE_OF_ONE_AND_INT(name) \
    template <class T, SLICEWISE_IF(integer, T)> double name(T x, int n) { return name((double)x, n); } \
    SLICEWISE_IN_STD(name)
#define SLICEWISE_OF_TWO(name) \
    template <class T, class U, SLICEWISE_IF(promoted, T), SLICEWISE_IF(promoted, U)> \
    double name(T x, U y) { return name((double)x, (double)y); } \
    SLICEWISE_IN_STD(name) SLICEWISE_IN_STD(name##f)
SLICEWISE_OF_ONE(acos) SLICEWISE_OF_ONE(acosh) SLICEWISE_OF_ONE(asin) SLICEWISE_OF_ONE(asinh) SLICEWISE_OF_ONE(atan)
SLICEWISE_OF_ONE(atanh) SLICEWISE_OF_ONE(cbrt) SLICEWISE_OF_ONE(ceil) SLICEWISE_OF_ONE(cos) SLICEWISE_OF_ONE(cosh)
SLICEWISE_OF_ONE(erf) SLICEWISE_OF_ONE(erfc) SLICEWISE_OF_ONE(exp) SLICEWISE_OF_ONE(exp2) SLICEWISE_OF_ONE(expm1)
SLICEWISE_OF_ONE(fabs) SLICEWISE_OF_ONE(floor) SLICEWISE_OF_ONE(ilogb) SLICEWISE_OF_ONE(lgamma) SLICEWISE_OF_ONE(llrint)
SLICEWISE_OF_ONE(llround) SLICEWISE_OF_ONE(log) SLICEWISE_OF_ONE(log10) SLICEWISE_OF_ONE(log1p) SLICEWISE_OF_ONE(log2)
SLICEWISE_OF_ONE(logb) SLICEWISE_OF_ONE(lrint) SLICEWISE_OF_ONE(lround) SLICEWISE_OF_ONE(nearbyint)
SLICEWISE_OF_ONE(rint) SLICEWISE_OF_ONE(round) SLICEWISE_OF_ONE(sin) SLICEWISE_OF_ONE(sinh) SLICEWISE_OF_ONE(sqrt)
SLICEWISE_OF_ONE(tan) SLICEWISE_OF_ONE(tanh) SLICEWISE_OF_ONE(tgamma) SLICEWISE_OF_ONE(trunc)
SLICEWISE_OF_ONE_AND_INT(ldexp) SLICEWISE_OF_ONE_AND_INT(scalbn)
SLICEWISE_OF_TWO(atan2) SLICEWISE_OF_TWO(copysign) SLICEWISE_OF_TWO(fdim) SLICEWISE_OF_TWO(fmax) SLICEWISE_OF_TWO(fmin)
SLICEWISE_OF_TWO(fmod) SLICEWISE_OF_TWO(hypot) SLICEWISE_OF_TWO(nextafter) SLICEWISE_OF_TWO(remainder)
template <class T, class U, class V, SLICEWISE_IF(promoted, T), SLICEWISE_IF(promoted, U), SLICEWISE_IF(promoted, V)>
double fma(T x, U y, V z) { return fma((double)x, (double)y, (double)z); }
inline bool isnormal(float x) { return isfinite(x) && fabs(x) >= FLT_MIN; }
inline bool isnormal(double x) { return isfinite(x) && fabs(x) >= DBL_MIN; }
SLICEWISE_IN_STD(abs) SLICEWISE_IN_STD(labs) SLICEWISE_IN_STD(llabs) SLICEWISE_IN_STD(fma) SLICEWISE_IN_STD(fmaf)
SLICEWISE_IN_STD(powf) SLICEWISE_IN_STD(frexp) SLICEWISE_IN_STD(modf) SLICEWISE_IN_STD(remquo)
SLICEWISE_IN_STD(isfinite) SLICEWISE_IN_STD(isinf) SLICEWISE_IN_STD(isnan) SLICEWISE_IN_STD(isnormal)
SLICEWISE_IN_STD(signbit) SLICEWISE_IN_STD(size_t) SLICEWISE_IN_STD(ptrdiff_t) SLICEWISE_IN_STD(printf)
SLICEWISE_IN_STD(memcpy) SLICEWISE_IN_STD(memset)

// NVRTC has pow(float, int) and pow(double, int), which no overload can outbid. So the program's `pow` is renamed.
template <class T, class U, SLICEWISE_IF(promoted, T), SLICEWISE_IF(promoted, U)>
double slicewise_pow(T x, U y) { return pow((double)x, (double)y); }
inline float slicewise_pow(float x, float y) { return pow(x, y); }
template <class... T> auto slicewise_pow(T... values) -> decltype(pow(values...)) { return pow(values...); }

// So are these, which give an int in NVRTC.
#define SLICEWISE_TEST(name) \
    template <class T> auto slicewise_##name(T x) -> decltype(name(x), true) { return name(x); } \
    SLICEWISE_IN_STD(slicewise_##name)
SLICEWISE_TEST(isfinite) SLICEWISE_TEST(isinf) SLICEWISE_TEST(isnan) SLICEWISE_TEST(signbit)

namespace std {
using ::slicewise_pow;
template <class T> constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }
}
