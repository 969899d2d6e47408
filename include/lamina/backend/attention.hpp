// The part of the device seam for scaled dot-product attention.
#pragma once

#include <cmath>
#include <cstdint>

#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// For each head of each sample, with p = softmax(scale q k^T) and m the dropout: y = (p m) v.
// Backward, dv = (p m)^T dy, dp = (dy v^T) m, ds = scale p (dp - sum(p dp)), dq = ds k and
// dk = ds^T q. It computes p again, since keeping it would take the square of the length.
//
// A query that can see no key has weights of zero.
template <concepts::Scalar T>
struct AttentionOperands {
  Index batch = 0;
  Index length = 0;
  Index heads = 0;
  Index depth = 0;                        // of one head
  bool causal = false;                    // so a query sees no later key
  const std::uint8_t* padding = nullptr;  // [sample][key], not zero where no query sees the key
  Mask<T> dropout{};                      // [sample][head][key][query], if it has `kept`
  const T* qkv = nullptr;                 // [sample][position][q, k or v][head][depth]
  T* y = nullptr;                         // [sample][position][head][depth]
  const T* dy = nullptr;
  T* dqkv = nullptr;

  Index width() const { return heads * depth; }
  T scale() const { return static_cast<T>(1 / std::sqrt(static_cast<double>(depth))); }
};

// forward(queue, operands), backward(queue, operands) and workspace(queue, operands, training).
template <concepts::Device D, concepts::Scalar T>
struct Attention;

}  // namespace lamina::inline LAMINA_ISA::detail
