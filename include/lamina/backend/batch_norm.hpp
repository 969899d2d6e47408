// Declares the backend interface for batch normalisation. backend.hpp includes the implementations,
// and operations.hpp gives the conventions that all operations follow.
#pragma once

#include <cstdint>
#include <span>

#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Lets a synchronised batch norm add its sums to those of the other ranks, which hold the rest of
// the batch. The MPI code implements it, so the kernels do not depend on MPI.
class StatsAllReduce {
 public:
  StatsAllReduce() = default;
  StatsAllReduce(const StatsAllReduce&) = delete;
  StatsAllReduce& operator=(const StatsAllReduce&) = delete;
  virtual ~StatsAllReduce() = default;

  // Replaces each value with its sum over all ranks. The values are in host memory.
  virtual void sum(std::span<double> values) = 0;
};

// Returns how many values a synchronised batch norm all-reduces in each pass: two sums for each
// channel, followed by the number of rows.
constexpr Index batch_norm_all_reduce_count(Index channels) { return 2 * channels + 1; }

// A batch norm can record which outputs its fused ReLU set to zero, as one bit each.
// It needs one scalar for this many rows of a channel, and each device has its own layout.
inline constexpr Index rows_of_signs = 16;

// The sizes and arrays of y = activation((x - mean) / deviation * weight + bias + residual). The
// data is [row][channel], where a row is one pixel of one sample.
//
// The weight, the bias and the running statistics are never null. The forward pass may write y over
// x or the residual, and the backward pass may write dx and dresidual over dy and other_dy.
template <concepts::Scalar T>
struct BatchNormOperands {
  Index rows = 0;
  Index channels = 0;
  // If `use_batch` is set and there are at least two rows, the batch's own statistics are used and
  // the running statistics are updated.
  bool use_batch = false;
  double eps = 0;
  double momentum = 0;
  Activation activation = Activation::none;
  const T* x = nullptr;
  const T* residual = nullptr;
  const T* weight = nullptr;
  const T* bias = nullptr;
  T* running_mean = nullptr;
  T* running_var = nullptr;
  // `batches` is PyTorch's `num_batches_tracked`.
  std::int64_t* batches = nullptr;
  // The forward pass saves each channel's mean here, followed by each channel's 1 / deviation.
  T* statistics = nullptr;
  T* y = nullptr;
  // If `signs` is given, which needs a ReLU, the forward pass stores the ReLU's bits
  // here and the backward pass reads them instead of y.
  T* signs = nullptr;
  const T* dy = nullptr;
  // If `other_dy` is given, the gradient of the output is dy + other_dy.
  const T* other_dy = nullptr;
  T* dx = nullptr;
  T* dresidual = nullptr;
  T* dweight = nullptr;
  T* dbias = nullptr;
  // If `all_reduce` is given, the statistics cover the rows of all ranks.
  StatsAllReduce* all_reduce = nullptr;
};

// Each device specialises this with forward(queue, operands), backward(queue, operands) and
// workspace(queue, channels).
template <concepts::Device D, concepts::Scalar T>
struct BatchNormalisation;

}  // namespace lamina::inline LAMINA_ISA::detail
