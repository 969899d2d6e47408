// Declares the backend interface for multi-head scaled dot-product attention. attention_kernels.hpp
// includes the implementations, and operations.hpp gives the conventions that all operations
// follow.
#pragma once

#include <cmath>
#include <cstdint>

#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The sizes and arrays of an attention. For each head of each sample, where m is the scaled dropout
// mask and * multiplies elementwise:
//   forward    p = softmax(scale q k^T)    y = (p * m) v
//   backward   dv = (p * m)^T dy           dp = (dy v^T) * m
//              ds = scale p * (dp - sum(p * dp)), with the sum taken over the keys
//              dq = ds k                   dk = ds^T q
//
// The backward pass recomputes p, so apart from the dropout mask nothing is kept between the passes
// that grows with the square of the length. A query that can see no key gets weights of zero.
template <concepts::Scalar T>
struct AttentionOperands {
  Index batch = 0;
  Index length = 0;
  Index heads = 0;
  // `depth` is the number of features in one head.
  Index depth = 0;
  // If `causal` is set, a query does not attend to later keys.
  bool causal = false;
  // `padding` is [sample][key], and no query attends to a key whose entry is not zero.
  const std::uint8_t* padding = nullptr;
  // Dropout applies only if `dropout.kept` is not null. Its layout is [sample][head][key][query].
  Mask<T> dropout{};
  // The layout of `qkv` and `dqkv` is [sample][position][q, k or v][head][depth].
  const T* qkv = nullptr;
  // The layout of `y` and `dy` is [sample][position][head][depth].
  T* y = nullptr;
  const T* dy = nullptr;
  T* dqkv = nullptr;

  Index width() const { return heads * depth; }
  T scale() const { return static_cast<T>(1 / std::sqrt(static_cast<double>(depth))); }
};

// Each device specialises this with forward(queue, operands), backward(queue, operands) and
// workspace(queue, operands, training).
template <concepts::Device D, concepts::Scalar T>
struct Attention;

}  // namespace lamina::inline LAMINA_ISA::detail
