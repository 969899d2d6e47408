// Declares the backend interface for embeddings. embedding_kernels.hpp includes the
// implementations, and operations.hpp gives the conventions that all operations follow.
#pragma once

#include <cstdint>

#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The sizes and arrays of a lookup, in which row i of y is row tokens[i] of the weight.
template <concepts::Scalar T>
struct EmbeddingOperands {
  // `rows` is the number of tokens to look up, and so of rows in y.
  Index rows = 0;
  // `count` is the size of the vocabulary, and so the number of rows in the weight.
  Index count = 0;
  Index width = 0;
  // The row of this token gets no gradient, as with PyTorch's `padding_idx`.
  Index padding = -1;
  const std::int64_t* tokens = nullptr;
  const T* weight = nullptr;
  T* y = nullptr;
  const T* dy = nullptr;
  T* dweight = nullptr;

  // Returns a row's token, clamped to the vocabulary. A GPU kernel can neither throw nor wait, so
  // an invalid token is reported only after the pass, and must not cause a read out of bounds
  // meanwhile.
  LAMINA_HOST_DEVICE Index token(Index row) const {
    if (tokens[row] < 0) return 0;
    return tokens[row] < count ? static_cast<Index>(tokens[row]) : count - 1;
  }
};

// Each device specialises this with the following functions.
//   forward(queue, operands)
//   backward(queue, operands)       needs workspace(queue, operands) bytes of scratch memory
//   add_to_rows(queue, x, row, y)   sets each row of y to that of x plus `row`; the rows have no
//   gaps
template <concepts::Device D, concepts::Scalar T>
struct Embeddings;

}  // namespace lamina::inline LAMINA_ISA::detail
