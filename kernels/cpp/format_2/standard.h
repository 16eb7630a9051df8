// The macros of the standard library that device code uses. nvcc has them from the host's compiler, and NVRTC lacks them.

#ifdef __LP64__
#define SLICEWISE_INT64 long
#define SLICEWISE_PRI64 "l"
#define SLICEWISE_FAST long
#define RAND_MAX 2147483647
#else
#define SLICEWISE_INT64 long long
#define SLICEWISE_PRI64 "ll"
#define SLICEWISE_FAST int
#define RAND_MAX 32767
#endif

#ifndef CUDART_VERSION
#define CUDART_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)
#endif
#define CUDA_VERSION CUDART_VERSION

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
#define INFINITY __builtin_huge_valf()
#define HUGE_VALF __builtin_huge_valf()
#define HUGE_VAL __builtin_huge_val()
#define NAN __builtin_nanf("")

#define FLT_MANT_DIG 24
#define FLT_DIG 6
#define FLT_MIN 0x1p-126f
#define FLT_MAX 0x1.fffffep127f
#define FLT_EPSILON 0x1p-23f
#define DBL_MANT_DIG 53
#define DBL_DIG 15
#define DBL_MIN 0x1p-1022
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_EPSILON 0x1p-52

#define CHAR_BIT 8
#define SCHAR_MIN (-128)
#define SCHAR_MAX 127
#define UCHAR_MAX 255
#define CHAR_MIN (-128)
#define CHAR_MAX 127
#define SHRT_MIN (-32768)
#define SHRT_MAX 32767
#define USHRT_MAX 65535
#define INT_MIN (-INT_MAX - 1)
#define INT_MAX 2147483647
#define UINT_MAX 4294967295U
#define LONG_MIN (-LONG_MAX - 1)
#ifdef __LP64__
#define LONG_MAX 9223372036854775807L
#else
#define LONG_MAX 2147483647L
#endif
#define ULONG_MAX (LONG_MAX * 2UL + 1)
#define LLONG_MIN (-LLONG_MAX - 1)
#define LLONG_MAX 9223372036854775807LL
#define ULLONG_MAX 18446744073709551615ULL

#define INT8_MIN SCHAR_MIN
#define INT8_MAX SCHAR_MAX
#define UINT8_MAX UCHAR_MAX
#define INT16_MIN SHRT_MIN
#define INT16_MAX SHRT_MAX
#define UINT16_MAX USHRT_MAX
#define INT32_MIN INT_MIN
#define INT32_MAX INT_MAX
#define UINT32_MAX UINT_MAX
#define INT8_C(value) value
#define UINT8_C(value) value
#define INT16_C(value) value
#define UINT16_C(value) value
#define INT32_C(value) value
#define UINT32_C(value) value##U
#ifdef __LP64__
#define INT64_C(value) value##L
#define UINT64_C(value) value##UL
#else
#define INT64_C(value) value##LL
#define UINT64_C(value) value##ULL
#endif
#define INT64_MIN (-INT64_MAX - 1)
#define INT64_MAX INT64_C(9223372036854775807)
#define UINT64_MAX UINT64_C(18446744073709551615)
#define SIZE_MAX UINT64_MAX
#define UINTPTR_MAX UINT64_MAX
#define UINTMAX_MAX UINT64_MAX
#define INTPTR_MAX INT64_MAX
#define INTMAX_MAX INT64_MAX
#define PTRDIFF_MAX INT64_MAX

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

#ifndef offsetof
#define offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))
#endif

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
#define SLICEWISE_OF_ONE(f) \
    template <class T, SLICEWISE_IF(integer, T)> auto f(T x) -> decltype(f(0.0)) { return f((double)x); }
#define SLICEWISE_OF_ONE_AND_INT(f) \
    template <class T, SLICEWISE_IF(integer, T)> double f(T x, int n) { return f((double)x, n); }
#define SLICEWISE_OF_TWO(f) \
    template <class T, class U, SLICEWISE_IF(promoted, T), SLICEWISE_IF(promoted, U)> \
    double f(T x, U y) { return f((double)x, (double)y); }
#define SLICEWISE_OF_THREE(f) \
    template <class T, class U, class V, SLICEWISE_IF(promoted, T), SLICEWISE_IF(promoted, U), SLICEWISE_IF(promoted, V)> \
    double f(T x, U y, V z) { return f((double)x, (double)y, (double)z); }

// NVRTC has pow(float, int) and pow(double, int), which no overload can outbid. So the program's `pow` is renamed.
template <class T, class U, SLICEWISE_IF(promoted, T), SLICEWISE_IF(promoted, U)>
double slicewise_pow(T x, U y) { return pow((double)x, (double)y); }
inline float slicewise_pow(float x, float y) { return pow(x, y); }
template <class... T> auto slicewise_pow(T... values) -> decltype(pow(values...)) { return pow(values...); }

namespace std {
using ::slicewise_pow;
template <class T> constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }
}
