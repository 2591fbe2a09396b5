// Enough of CUDA for g++ to build a kernel's text unchanged. It includes nothing, which keeps a build short.
#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)

struct Dim3 { unsigned x, y, z; };
static Dim3 threadIdx, blockIdx, blockDim, gridDim;
static void (*__syncthreads)(), (*__syncwarp)();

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

template <class T> inline T __shfl_xor_sync(unsigned, T value, int mask) {
  static T values[1024];
  values[threadIdx.x] = value;
  __syncwarp();
  value = values[threadIdx.x ^ (mask & 31)];
  __syncwarp();
  return value;
}

// What kernels/gpu/dots.py has in PTX.
alignas(16) static char shared[228 << 10];

// A copy spoils its target at once, and fills it only when it is waited for. So a missing wait or barrier shows.
static struct { struct { void* to; const void* from; int bytes, group; } copies[512]; int first, end, group; } queues[256];
template <int BYTES> inline void copy_async(void* to, const void* from, bool is_inside) {
  if (((unsigned long)to | (unsigned long)from) % BYTES) __builtin_trap();
  auto& queue = queues[threadIdx.x];
  __builtin_memset(to, 0xff, BYTES);
  queue.copies[queue.end++ % 512] = {to, is_inside ? from : nullptr, BYTES, queue.group};
}
inline void commit_copies() { ++queues[threadIdx.x].group; }
template <int PENDING> inline void await_copies() {
  for (auto& queue = queues[threadIdx.x]; queue.first < queue.end; ++queue.first) {
    const auto& copy = queue.copies[queue.first % 512];
    if (copy.group >= queue.group - PENDING) break;
    copy.from ? __builtin_memcpy(copy.to, copy.from, copy.bytes) : __builtin_memset(copy.to, 0, copy.bytes);
  }
}

inline unsigned bits_of(float x) { return __builtin_bit_cast(unsigned, x); }
inline unsigned round_tf32(float x) { return x != x ? 0x7fffe000 : (bits_of(x) + 0x1000) & ~0x1fff; }
inline unsigned bfloat16(float x) { return x != x ? 0x7fff : (bits_of(x) + 0x7fff + (bits_of(x) >> 16 & 1)) >> 16; }
inline unsigned float16(float x) {
  const unsigned sign = bits_of(x) >> 16 & 0x8000, size = bits_of(x) & 0x7fffffff;
  if (x != x || size >= bits_of(65520)) return x != x ? 0x7fff : sign | 0x7c00;
  if (size < bits_of(0x1p-14f)) return sign | unsigned(rintf(fabsf(x) * 0x1p24f));
  return sign | (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
}
inline unsigned round_f16(float low, float high) { return float16(low) | float16(high) << 16; }
inline unsigned round_bf16(float low, float high) { return bfloat16(low) | bfloat16(high) << 16; }
inline float from_tf32(unsigned word, int) { return __int_as_float(word & ~0x1fff); }
inline float from_bf16(unsigned word, int half) { return __int_as_float(word >> 16 * half << 16); }
inline float from_f16(unsigned word, int half) {
  const unsigned bits = word >> 16 * half, size = bits & 0x7fff;
  const float value = size < 0x400 ? size * 0x1p-24f : __int_as_float((size << 13) + ((size < 0x7c00 ? 112 : 224) << 23));
  return bits & 0x8000 ? -value : value;
}

inline void load_matrices(unsigned (&words)[4], const void* row) {
  static const unsigned* rows[256];
  if ((unsigned long)row % 16) __builtin_trap();
  rows[threadIdx.x] = (const unsigned*)row;
  __syncwarp();
  for (int matrix = 0; matrix < 4; ++matrix)
    words[matrix] = rows[threadIdx.x / 32 * 32 + 8 * matrix + threadIdx.x % 32 / 4][threadIdx.x % 4];
  __syncwarp();
}

// The fragments lie as the PTX manual has them for mma.m16n8k8 and m16n8k16.
template <float (*element)(unsigned, int), int HALVES>
[[gnu::noinline]] void mma(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  static struct { unsigned a[4], b[2]; } fragments[256];
  fragments[threadIdx.x] = {{a[0], a[1], a[2], a[3]}, {b0, b1}};
  __syncwarp();
  const int lane = threadIdx.x % 32;
  const auto* warp = fragments + threadIdx.x - lane;
  for (int n = 0; n < 4; ++n)
    for (int word = 0; word < 8; ++word)
      for (int half = 0; half < HALVES; ++half) {
        const unsigned left = warp[lane / 4 * 4 + word % 4].a[word / 4 * 2 + n / 2];
        const unsigned right = warp[(lane % 4 * 2 + n % 2) * 4 + word % 4].b[word / 4];
        sums[n] += element(left, half) * element(right, half);
      }
  __syncwarp();
}
#define mma_tf32 mma<from_tf32, 1>
#define mma_f16 mma<from_f16, 2>
#define mma_bf16 mma<from_bf16, 2>

namespace shim {

// From fibers.cpp.
struct Fibers {
  bool (*run)(int count, void (*thread)(), void (*enter)(int), bool backwards);
  void (*barrier)(), (*warp_barrier)();
};

static void** parameters;
constexpr int GUARD = 256;  // bytes after a block's dynamic shared memory, which it must leave alone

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
template <auto kernel> bool launch(unsigned blocks, unsigned threads, int bytes, void** given, const Fibers* fibers) {
  const FlushToZero flushing;
  parameters = given, gridDim = {blocks, 1, 1}, blockDim = {threads, 1, 1};
  if (fibers) __syncthreads = fibers->barrier, __syncwarp = fibers->warp_barrier;
  for (unsigned block = 0; block < blocks; ++block) {
    blockIdx.x = block;
    if (bytes) __builtin_memset(shared, 0xff, bytes + GUARD);
    if (fibers && !fibers->run(threads, [] { call(kernel); }, enter, block % 2)) return false;
    for (unsigned x = 0; !fibers && x < threads; ++x) enter(block % 2 ? threads - 1 - x : x), call(kernel);
    for (int at = bytes; bytes && at < bytes + GUARD; ++at)
      if (shared[at] != char(0xff)) __builtin_trap();
  }
  return true;
}

}  // namespace shim

#define EXPORT(kernel)                                                                                    \
  extern "C" int shim_sizes(int* found) { return shim::sizes(kernel, found); }                            \
  extern "C" int shim_launch(unsigned blocks, unsigned threads, int bytes, void** given, const shim::Fibers* fibers) { \
    return shim::launch<kernel>(blocks, threads, bytes, given, fibers);                                          \
  }
