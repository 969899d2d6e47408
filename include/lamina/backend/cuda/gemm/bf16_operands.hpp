// Rounds the operands of a GEMM to bfloat16 in scratch memory, for a model with `Bf16`. The tensor
// cores multiply those twice as fast as TF32, which repays the extra pass only in a large GEMM.
#pragma once

#include <algorithm>
#include <cstddef>

#include "lamina/backend/cuda/gemm/blas.hpp"
#include "lamina/backend/cuda/tensor_cores.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// The scratch memory has room for this many words of two bfloat16s. A larger GEMM is divided.
inline constexpr Index bf16_scratch_words = Index{1} << 24U;

// Returns whether rounding the operands first makes a GEMM faster. By an H100's data sheet, each
// element that is rounded costs the time that 300 multiply-adds save, and the launch 400 million.
inline bool gains_from_bf16(Index rows, Index depth, Index columns) {
  const auto real = [](Index extent) { return static_cast<double>(extent); };
  return real(depth) * (real(rows) * real(columns) - 300 * real(rows + columns)) > 4e8;
}

// Rounds one operand, with a thread for each run of 8 elements. Each line is padded with zeros to a
// whole run, which gives cuBLAS the alignment that its fastest kernels need.
struct RoundOperand {
  static constexpr int run = 8;
  static constexpr int run_words = run / 2;

  static Index words_for(const BlasOperand& operand) {
    return divide_up(operand.length, run) * run_words * operand.lines;
  }

  RoundOperand(const BlasOperand& operand, Word* memory)
      : from(static_cast<const float*>(operand.data)),
        to(memory),
        length(operand.length),
        stride(operand.leading),
        runs_in_a_line(divide_up(length, run)),
        runs(runs_in_a_line.value() * operand.lines),
        wide(stride % 4 == 0 && are_aligned(from)) {}

  BlasOperand result(BlasOperand operand) const {
    operand.data = to;
    operand.type = CUDA_R_16BF;
    operand.leading = runs_in_a_line.value() * run;
    return operand;
  }

  LAMINA_DEVICE void operator()(int i) const {
    const auto [line, index] = runs_in_a_line.divide(i);
    const float* first = from + Index{line} * stride + index * run;
    const int count = length - index * run;
    Pack<float, run> values;
    if (wide && count >= run) {
      values = Pack<float, run>::load(first);
    } else {
      LAMINA_DEVICE_UNROLL
      for (int j = 0; j < run; ++j) values[j] = j < count ? first[j] : 0;
    }
    Pack<Word, run_words> words;
    LAMINA_DEVICE_UNROLL
    for (int j = 0; j < run_words; ++j) words[j] = to_bf16_pair(values[2 * j], values[2 * j + 1]);
    words.store(to + i * run_words);
  }

  const float* from;
  Word* to;
  int length;
  int stride;
  IntDivisor runs_in_a_line;
  int runs;
  bool wide;
};

struct RoundBothOperands {
  RoundOperand a;
  RoundOperand b;

  LAMINA_DEVICE void operator()(Index index) const {
    const int i = static_cast<int>(index);
    if (i < a.runs) {
      a(i);
    } else {
      b(i - a.runs);
    }
  }
};

// The second operand begins at a multiple of this many words.
inline constexpr Index bf16_alignment_words = 64;

inline Index bf16_words_for(const BlasOperand& a, const BlasOperand& b) {
  return RoundOperand::words_for(a) + RoundOperand::words_for(b) + bf16_alignment_words;
}

// Queues the rounding of both operands into `scratch`, and makes them describe the results.
LAMINA_LAZY void round_to_bf16(BlasOperand& a, BlasOperand& b, Word* scratch) {
  const Index units = divide_up(RoundOperand::words_for(a), bf16_alignment_words);
  const RoundBothOperands both{{a, scratch}, {b, scratch + units * bf16_alignment_words}};
  for_each_index(both.a.runs + both.b.runs, both);
  a = both.a.result(a);
  b = both.b.result(b);
}

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
