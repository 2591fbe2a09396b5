// Enough of CUDA for g++ to build a kernel's text unchanged. It includes nothing, which keeps a build short.
#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)

struct Dim3 { unsigned x, y, z; };
static Dim3 threadIdx, blockIdx, blockDim, gridDim;
static void (*__syncthreads)();

#define UNARY(name) float name##f(float); double name(double);
#define BINARY(name) float name##f(float, float); double name(double, double);
extern "C" {
UNARY(acos) UNARY(acosh) UNARY(asin) UNARY(asinh) UNARY(atan) UNARY(atanh) UNARY(ceil) UNARY(cos) UNARY(cosh) UNARY(erf)
UNARY(exp) UNARY(expm1) UNARY(fabs) UNARY(floor) UNARY(log) UNARY(log10) UNARY(log1p) UNARY(log2) UNARY(rint) UNARY(sin)
UNARY(sinh) UNARY(sqrt) UNARY(tan) UNARY(tanh) UNARY(trunc)
BINARY(atan2) BINARY(copysign) BINARY(fmod) BINARY(nextafter) BINARY(pow)
}
// Being volatile, the product is rounded before any sum takes it.
inline float __fmul_rn(float a, float b) { const volatile float product = a * b; return product; }
inline double __dmul_rn(double a, double b) { const volatile double product = a * b; return product; }
// Threads take turns only at barriers, so this is atomic.
inline unsigned long long atomicCAS(unsigned long long* at, unsigned long long expected, unsigned long long value) {
  const unsigned long long old = *at;
  if (old == expected) *at = value;
  return old;
}
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

namespace shim {

// From fibers.cpp.
struct Fibers {
  bool (*run)(int count, void (*thread)(), void (*enter)(int), bool backwards);
  void (*barrier)();
};

static void** parameters;

template <int... I> struct Indices {};

template <class... T, int... I> inline void call(void (*kernel)(T...), Indices<I...>) { kernel(*(T*)parameters[I]...); }

template <class... T> inline void call(void (*kernel)(T...)) { call(kernel, Indices<__integer_pack(sizeof...(T))...>()); }

template <class... T> int sizes(void (*)(T...), int* found) { return ((*found++ = sizeof(T)), ..., sizeof...(T)); }

inline void enter(int x) { threadIdx.x = x; }

// CuPy compiles with -ftz=true.
struct FlushToZero {
#ifdef __SSE__
  const unsigned saved = __builtin_ia32_stmxcsr();
  FlushToZero() { __builtin_ia32_ldmxcsr(saved | 0x8040); }
  ~FlushToZero() { __builtin_ia32_ldmxcsr(saved); }
#endif
};

// Odd blocks run their threads backwards, so that a kernel cannot count on either order.
template <auto kernel> bool launch(unsigned blocks, unsigned threads, void** given, const Fibers* fibers) {
  const FlushToZero flushing;
  parameters = given, gridDim = {blocks, 1, 1}, blockDim = {threads, 1, 1};
  if (fibers) __syncthreads = fibers->barrier;
  for (unsigned block = 0; block < blocks; ++block) {
    blockIdx.x = block;
    if (fibers && !fibers->run(threads, [] { call(kernel); }, enter, block % 2)) return false;
    for (unsigned x = 0; !fibers && x < threads; ++x) enter(block % 2 ? threads - 1 - x : x), call(kernel);
  }
  return true;
}

}  // namespace shim

#define EXPORT(kernel)                                                                                    \
  extern "C" int shim_sizes(int* found) { return shim::sizes(kernel, found); }                            \
  extern "C" int shim_launch(unsigned blocks, unsigned threads, void** given, const shim::Fibers* fibers) { \
    return shim::launch<kernel>(blocks, threads, given, fibers);                                          \
  }
