// Wraps the instructions with which a warp multiplies small matrices on the tensor cores. They need
// compute capability 8.0, so a kernel that uses them is launched only if `has_tensor_cores()`.
//
// Each instruction computes C += A B, where C has 16 rows and 8 columns. The matrices are spread
// over the registers of the warp. With g = lane / 4 and t = lane % 4, a thread has:
//
//   c[0] = C(g, 2t)   c[1] = C(g, 2t + 1)   c[2] = C(g + 8, 2t)   c[3] = C(g + 8, 2t + 1)
//   a[0] = A(g, t)    a[1] = A(g + 8, t)    a[2] = A(g, t + 4)    a[3] = A(g + 8, t + 4)
//   b[0] = B(t, g)    b[1] = B(t + 4, g)
//
// A's columns and B's rows are counted here in 32-bit words, of which there are 8. A word holds one
// TF32 number, or two adjacent bfloat16s.
#pragma once

#include <cstdint>

#include "lamina/backend/cuda/indexing.hpp"
#include "lamina/backend/cuda/warp.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

using Word = std::uint32_t;

#if defined(__CUDACC__)
// Returns whether all of this program's GPU code was compiled for GPUs that have the instructions.
constexpr bool has_tensor_cores() {
  for (const int architecture : {__CUDA_ARCH_LIST__}) {
    if (architecture < 800) return false;
  }
  return true;
}
#else
constexpr bool has_tensor_cores() { return true; }
#endif

// Rounds to the nearest TF32 number. The tensor cores themselves would round toward zero.
LAMINA_DEVICE inline Word to_tf32([[maybe_unused]] float value) {
  Word word = 0;
#if !defined(__CUDACC__)
  word = emulator::round_mantissa(value, 10);
#elif __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(word) : "f"(value));
#elif __CUDA_ARCH__ >= 800
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(value));
#endif
  return word;
}

// Rounds two numbers to the nearest bfloat16s. The first is in the word's lower half.
LAMINA_DEVICE inline Word to_bf16_pair([[maybe_unused]] float first,
                                       [[maybe_unused]] float second) {
  Word word = 0;
#if !defined(__CUDACC__)
  word = emulator::round_mantissa(first, 7) >> 16U | emulator::round_mantissa(second, 7);
#elif __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
#endif
  return word;
}

// Computes C += A B. All 32 threads of a warp must call this together.
template <Precision P>
  requires(P != Precision::full)
LAMINA_DEVICE void multiply_add([[maybe_unused]] Pack<float, 4>& c,
                                [[maybe_unused]] const Pack<Word, 4>& a,
                                [[maybe_unused]] const Pack<Word, 2>& b) {
#if !defined(__CUDACC__)
  emulator::multiply_add(P == Precision::bf16, c.at, a.at, b.at);
#elif __CUDA_ARCH__ >= 800
  if constexpr (P == Precision::tf32) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }
#endif
}

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
