// The part of the device seam for batch normalisation.
#pragma once

#include <cstdint>
#include <span>

#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The other processes that hold parts of a batch.
class StatsAllReduce {
 public:
  StatsAllReduce() = default;
  StatsAllReduce(const StatsAllReduce&) = delete;
  StatsAllReduce& operator=(const StatsAllReduce&) = delete;
  virtual ~StatsAllReduce() = default;

  // Adds up everyone's numbers, in place on the host.
  virtual void sum(std::span<double> numbers) = 0;
};

// With peers, each pass of a batch norm adds up two numbers for each channel, and then the rows.
constexpr Index exchanged_by_batch_norm(Index channels) { return 2 * channels + 1; }

// The CPU can keep where a ReLU gave zeros in one scalar for this many rows of a channel.
inline constexpr Index rows_of_signs = 16;

// y = activation((x - mean) / deviation * weight + bias + residual), over rows of channels.
// The weight, the bias and the running statistics are never null. Backward may write dx and
// dresidual over dy and other_dy, and forward may write y over x or the residual.
template <concepts::Scalar T>
struct BatchNormOperands {
  Index rows = 0;
  Index channels = 0;
  bool use_batch = false;  // whether to use and record the statistics of 2 or more rows
  double eps = 0;
  double momentum = 0;
  Activation activation = Activation::none;
  const T* x = nullptr;
  const T* residual = nullptr;
  const T* weight = nullptr;
  const T* bias = nullptr;
  T* running_mean = nullptr;
  T* running_var = nullptr;
  std::int64_t* batches = nullptr;
  T* statistics = nullptr;  // the means that forward used, then the reciprocal deviations
  T* y = nullptr;
  T* signs = nullptr;  // if given, with a ReLU on the CPU, backward reads these and not y
  const T* dy = nullptr;
  const T* other_dy = nullptr;  // a second term of that gradient
  T* dx = nullptr;
  T* dresidual = nullptr;
  T* dweight = nullptr;
  T* dbias = nullptr;
  StatsAllReduce* all_reduce = nullptr;  // if the statistics are of their rows too
};

// forward(queue, operands) and backward(queue, operands).
template <concepts::Device D, concepts::Scalar T>
struct BatchNormalisation;

}  // namespace lamina::inline LAMINA_ISA::detail
