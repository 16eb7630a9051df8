// Describes types as numbers, which the compiler leaves in the PTX as the initial values of variables.

struct __half;
struct __half2;

namespace slicewise {

template <class T> struct bare { using type = T; };
template <class T> struct bare<const T> : bare<T> {};
template <class T> struct bare<volatile T> : bare<T> {};
template <class T> struct bare<const volatile T> : bare<T> {};
template <class T> struct bare<T* __restrict__> : bare<T*> {};

// A type without its extents, and how many of that it holds.
template <class T> struct flat { using type = typename bare<T>::type; static const size_t count = 1; };
template <class T> struct flat<T[]> : flat<T> { static const size_t count = 0; };
template <class T, size_t N> struct flat<T[N]> : flat<T> { static const size_t count = N * flat<T>::count; };
template <class T> using element = typename flat<T>::type;

template <class T> struct pointed { using type = T; };
template <class T> struct pointed<T*> { using type = T; };
template <class T> using target = element<typename pointed<element<T>>::type>;

template <class T> struct referred { using type = T; };
template <class T> struct referred<T&> { using type = T; };

template <int N, class F> struct parameter { using type = void; };
template <class R, class A, class... Rest> struct parameter<0, R(A, Rest...)> { using type = A; };
template <int N, class R, class A, class... Rest> struct parameter<N, R(A, Rest...)> : parameter<N - 1, R(Rest...)> {};

// The kind is NumPy's letter, or 'c' for char, 'p' for a pointer, 's' for a struct and 'v' for void.
template <char Kind, size_t Size> struct made_of { static const size_t kind = Kind, part = Size; };
template <class T, bool = __is_enum(T)> struct number : made_of<'s', sizeof(T)> {};
template <class T> struct number<T, true> : made_of<'c', sizeof(T)> {};
template <class T> struct number<T*, false> : made_of<'p', sizeof(T*)> {};
#define SLICEWISE_NUMBER(type, kind, part) template <> struct number<type, false> : made_of<kind, sizeof(part)> {};
#define SLICEWISE_VECTORS(name, kind, part) \
    SLICEWISE_NUMBER(name##1, kind, part) SLICEWISE_NUMBER(name##2, kind, part) \
    SLICEWISE_NUMBER(name##3, kind, part) SLICEWISE_NUMBER(name##4, kind, part) SLICEWISE_NUMBER(part, kind, part)
SLICEWISE_NUMBER(bool, 'b', bool)
SLICEWISE_NUMBER(char, 'c', char)
SLICEWISE_NUMBER(dim3, 'u', unsigned)
SLICEWISE_NUMBER(__half, 'f', short)
SLICEWISE_NUMBER(__half2, 'f', short)
SLICEWISE_VECTORS(char, 'i', signed char)
SLICEWISE_VECTORS(short, 'i', short)
SLICEWISE_VECTORS(int, 'i', int)
SLICEWISE_VECTORS(long, 'i', long)
SLICEWISE_VECTORS(longlong, 'i', long long)
SLICEWISE_VECTORS(uchar, 'u', unsigned char)
SLICEWISE_VECTORS(ushort, 'u', unsigned short)
SLICEWISE_VECTORS(uint, 'u', unsigned)
SLICEWISE_VECTORS(ulong, 'u', unsigned long)
SLICEWISE_VECTORS(ulonglong, 'u', unsigned long long)
SLICEWISE_VECTORS(float, 'f', float)
SLICEWISE_VECTORS(double, 'f', double)

// Whether a struct is a complex number of some library: it has `real()`, and room for two of those.
template <class T> __host__ __device__ auto real_of(T* value) -> decltype(value->real());
__host__ __device__ char real_of(...);
template <class T, class R = element<decltype(real_of((T*)0))>>
struct parts {
    static const bool is_complex = number<R>::kind == 'f' && sizeof(T) == 2 * sizeof(R);
    static const size_t kind = is_complex ? 'f' : number<T>::kind, part = is_complex ? sizeof(R) : number<T>::part;
};

template <class T> struct described : parts<T> { static const size_t size = sizeof(T), alignment = alignof(T); };
template <> struct described<void> : made_of<'v', 1> { static const size_t size = 1, alignment = 1; };

}

// The questions follow the user's macros, so they use no short name.
template <class T> using slicewise_target = slicewise::target<T>;
template <class T> using slicewise_referred = typename slicewise::referred<T>::type;
template <int N, class F> using slicewise_parameter = typename slicewise::parameter<N, F>::type;
template <class T, int N, class D = slicewise::described<slicewise::element<T>>>
struct slicewise_fact {
    static const size_t slicewise_value =
        N == 0 ? D::kind : N == 1 ? D::part : N == 2 ? D::size : N == 3 ? D::alignment : slicewise::flat<T>::count;
};

// A reference that can be written through is passed as a pointer, and any other as a value.
template <class T> struct slicewise_cast {
    using slicewise_passed = T;
    template <class Plain> static __device__ T slicewise_from(Plain value) { return (T)value; }
};
template <class T> struct slicewise_cast<const T&> : slicewise_cast<T> {};
template <class T> struct slicewise_cast<T&> {
    using slicewise_passed = T*;
    static __device__ T& slicewise_from(void* pointer) { return *(T*)pointer; }
};
template <class T, size_t N> struct slicewise_cast<T (&)[N]> {
    using slicewise_passed = T*;
    static __device__ T (&slicewise_from(void* pointer))[N] { return *(T(*)[N])pointer; }
};
template <class T, size_t N> struct slicewise_cast<const T (&)[N]> : slicewise_cast<T (&)[N]> {};
template <class F> struct slicewise_function;
template <class R, class... A> struct slicewise_function<R(A...)> { using slicewise_result = R; };

#define SLICEWISE_FACT(T, N) slicewise_fact<T, N>::slicewise_value
#define SLICEWISE_DESCRIBE(name, T, offset) \
    extern "C" { __device__ unsigned long long name[] = {SLICEWISE_FACT(T, 0), SLICEWISE_FACT(T, 1), \
        SLICEWISE_FACT(T, 2), SLICEWISE_FACT(T, 3), SLICEWISE_FACT(T, 4), offset}; }
#define SLICEWISE_LOCATE(name, what) extern "C" { __device__ auto name = &what; }
#define SLICEWISE_REACH(name, what) \
    extern "C" __global__ void name(const void** slicewise_to) { *slicewise_to = (const void*)&what; }
