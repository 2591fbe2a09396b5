"""The inner steps of the tiled product: what a warp does with a depth of 32 of its operands, in shared memory.

Every step takes float32 on the left and sums in float32. They share the layout of the tensor cores' sums, in which a
thread has two neighbouring columns in each of two rows of every 16x8 piece.
"""

from __future__ import annotations

from typing import NamedTuple

from newir.ir.types import F32, U16, DType
from newir.kernels.windows import DotName

#: The instructions that C++ has no words for. The tests' shim has its own, which do the same on the host.
INSTRUCTIONS = r"""
#ifdef __CUDA_ARCH__
extern __shared__ __align__(16) char shared[];

// Start to copy from global to shared memory, or to write zeros there and read nothing.
template <int BYTES> __device__ inline void copy_async(void* to, const void* from, bool is_inside) {
#if __CUDA_ARCH__ >= 800
  const unsigned address = __cvta_generic_to_shared(to), count = is_inside ? BYTES : 0;
  if constexpr (BYTES == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(count) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(from), "r"(count) : "memory");
#else
  typedef Vector<unsigned, BYTES / 4> Words;
  *(Words*)to = is_inside ? *(const Words*)from : Words{};
#endif
}
__device__ inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}
// Wait for all but the last few groups of this thread's copies.
template <int PENDING> __device__ inline void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

#define ROUNDING(name, instruction, parameters, ...) \
  __device__ inline unsigned name parameters {       \
    unsigned word;                                   \
    asm(instruction : "=r"(word) : __VA_ARGS__);     \
    return word;                                     \
  }
#if __CUDA_ARCH__ >= 900
ROUNDING(round_tf32, "cvt.rn.tf32.f32 %0, %1;", (float x), "f"(x))  // one instruction, where the other takes three
#else
ROUNDING(round_tf32, "cvt.rna.tf32.f32 %0, %1;", (float x), "f"(x))
#endif
ROUNDING(round_f16, "cvt.rn.f16x2.f32 %0, %2, %1;", (float low, float high), "f"(low), "f"(high))
ROUNDING(round_bf16, "cvt.rn.bf16x2.f32 %0, %2, %1;", (float low, float high), "f"(low), "f"(high))

// A warp reads four matrices of 8 rows of 4 words. Each thread says where one row is, and gets one word of each matrix.
__device__ inline void load_matrices(unsigned (&words)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(unsigned(__cvta_generic_to_shared(row))) : "memory");
}

// A warp adds the product of 16 rows and 8 columns, each of 8 words, to its sums.
#define MMA(type, depth)                                                                                          \
  __device__ inline void mma_##type(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {         \
    asm("mma.sync.aligned.m16n8k" #depth ".row.col.f32." #type "." #type ".f32 "                                  \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                         \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                              \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                                          \
  }
MMA(tf32, 8)
MMA(f16, 16)
MMA(bf16, 16)
#endif
"""

# Each step reads the warp's `rows` and `columns`. A thread is a `mate` in its `quad`, of which a warp has eight.
_FLOAT32 = """
#pragma unroll (DOWN * ACROSS > 8 ? 1 : 2)
      for (int k = 0; k < 32; k += 4) {
        Vector<float, 4> b[2 * ACROSS];
#pragma unroll
        for (int j = 0; j < 2 * ACROSS; ++j) b[j].load(columns + (j / 2 * 8 + 2 * mate + j % 2) * B_PITCH + k);
#pragma unroll
        for (int i = 0; i < 2 * DOWN; ++i) {
          Vector<float, 4> a;
          a.load(rows + (8 * i + quad) * A_PITCH + k);
#pragma unroll
          for (int n = 0; n < 4; ++n)
#pragma unroll
            for (int j = 0; j < 2 * ACROSS; ++j) sums[i / 2][j / 2][i % 2 * 2 + j % 2] += a[n] * b[j][n];
        }
      }"""

_TF32 = """
      const int lane = threadIdx.x % 32;
      const auto load_rounded = [](unsigned (&words)[4], const float* row) {
        load_matrices(words, row);
        for (unsigned& word : words) word = round_tf32(__int_as_float(word));
      };
#pragma unroll (DOWN * ACROSS > 8 ? 1 : 2)  // the largest tile has no registers to spare
      for (int k = 0; k < 32; k += 16) {
        unsigned a[2][DOWN][4], b[4];
#pragma unroll
        for (int n = 0; n < 2; ++n)
#pragma unroll
          for (int i = 0; i < DOWN; ++i)
            load_rounded(a[n][i], rows + (16 * i + lane % 16) * A_PITCH + k + 8 * n + lane / 16 * 4);
#pragma unroll
        for (int j = 0; j < ACROSS; ++j) {
          load_rounded(b, columns + (8 * j + lane % 8) * B_PITCH + k + lane / 8 * 4);
#pragma unroll
          for (int n = 0; n < 2; ++n)
#pragma unroll
            for (int i = 0; i < DOWN; ++i) mma_tf32(sums[i][j], a[n][i], b[2 * n], b[2 * n + 1]);
        }
      }"""

# A sum may take its terms in any order. So each thread gives the tensor cores eight that are neighbours in memory.
_HALVES = """
      unsigned a[2][DOWN][4];
#pragma unroll
      for (int n = 0; n < 2; ++n)
#pragma unroll
        for (int i = 0; i < 2 * DOWN; ++i) {
          Vector<float, 4> four;
          four.load(rows + (8 * i + quad) * A_PITCH + 8 * mate + 4 * n);
          a[n][i / 2][i % 2] = round_TYPE(four[0], four[1]);
          a[n][i / 2][2 + i % 2] = round_TYPE(four[2], four[3]);
        }
#pragma unroll
      for (int j = 0; j < ACROSS; ++j) {
        Vector<unsigned, 4> b;
        b.load((const unsigned*)(columns + (8 * j + quad) * B_PITCH + 8 * mate));
#pragma unroll
        for (int n = 0; n < 2; ++n)
#pragma unroll
          for (int i = 0; i < DOWN; ++i) mma_TYPE(sums[i][j], a[n][i], b[2 * n], b[2 * n + 1]);
      }"""


class Dot(NamedTuple):
    #: The elements of the right operand. A uint16 holds the bits of a half, which was rounded beforehand.
    held: DType
    step: str


DOTS: dict[DotName, Dot] = {
    "f32": Dot(F32, _FLOAT32),
    "tf32": Dot(F32, _TF32),
    "f16": Dot(U16, _HALVES.replace("TYPE", "f16")),
    "bf16": Dot(U16, _HALVES.replace("TYPE", "bf16")),
}
