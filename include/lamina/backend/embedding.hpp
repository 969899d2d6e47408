// The part of the device seam for embeddings.
#pragma once

#include <cstdint>

#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Row i of y is row tokens[i] of the weight.
template <concepts::Scalar T>
struct EmbeddingOperands {
  Index rows = 0;   // of y
  Index count = 0;  // of the weight's rows
  Index width = 0;
  Index padding = -1;  // the token whose row gets no gradient
  const std::int64_t* tokens = nullptr;
  const T* weight = nullptr;
  T* y = nullptr;
  const T* dy = nullptr;
  T* dweight = nullptr;

  // A GPU reports a bad token only later, so until then it stands for the nearest good one.
  LAMINA_HOST_DEVICE Index token(Index row) const {
    if (tokens[row] < 0) return 0;
    return tokens[row] < count ? static_cast<Index>(tokens[row]) : count - 1;
  }
};

// forward(queue, operands), and backward(queue, operands) with workspace(queue, operands).
// add_to_rows(queue, x, row, y) adds `row` to each row of x. Those rows follow each other.
template <concepts::Device D, concepts::Scalar T>
struct Embeddings;

}  // namespace lamina::inline LAMINA_ISA::detail
