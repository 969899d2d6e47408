// Declares the backend interface for softmax, and for summing a loss into a `Score`. backend.hpp
// includes the implementations, and operations.hpp gives the conventions that all operations
// follow.
#pragma once

#include <cstdint>
#include <optional>

#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Describes how one sample's labels are arranged, so that an error message can locate a bad one.
struct LabelPlaces {
  // `count` is the number of labels in a sample.
  Index count = 1;
  // If the labels form an image, this is its width. Otherwise it is 0.
  Index columns = 0;
};

// The result of a built-in loss for a batch. A kernel writes it in the device's memory, so that the
// host need not wait for it.
struct Score {
  // The loss is a sum, and dividing it by `weight` gives the mean.
  double loss = 0;
  double weight = 0;
  // The accuracy is `correct` divided by `classified`.
  Index correct = 0;
  Index classified = 0;

  // The remaining members are used only by losses that take labels.
  Index classes = 0;
  LabelPlaces places{};
  // `bad_sample` is the first sample with a label that is not a valid class, or -1. If there is
  // one, the sums are meaningless.
  Index bad_sample = -1;
  Index bad_position = 0;
  std::int64_t bad_label = 0;
};

// Returns the axis of a sample that holds the classes. As in PyTorch, `dim` counts the batch as
// axis 0 and may be negative. By default the axis is the channels of a (channels, height, width)
// sample, and the last axis of any other.
constexpr int class_axis(int rank, std::optional<int> dim) {
  const int chosen = dim.value_or(rank == 3 ? 1 : -1);
  return chosen < 0 ? rank + chosen : chosen - 1;
}

// The backward pass of softmax, dx = y (dy - sum(y dy)), or of log-softmax, dx = dy - exp(y)
// sum(dy). A kernel adds up `term` along the softmax's axis, and passes that sum to `result`.
template <bool Log>
struct SoftmaxGradient {
  template <Lanes V>
  LAMINA_INLINE LAMINA_HOST_DEVICE static V term(V y, V dy) {
    return Log ? dy : y * dy;
  }
  template <Lanes V>
  LAMINA_INLINE LAMINA_HOST_DEVICE static V result(V y, V dy, V sum) {
    return Log ? dy - exp(y) * sum : y * (dy - sum);
  }
};

// Each device specialises this with the following functions.
// - forward(queue, slices, x, y) and backward(queue, slices, y, dy, dx) compute softmax.
// - `log_forward` and `log_backward` take the same arguments, and compute log-softmax.
template <concepts::Device D, concepts::Scalar T>
struct Softmaxes;

// Tells `sum_of` that its sum over `count` elements is a loss. It overwrites the whole score.
struct AsLoss {
  LAMINA_HOST_DEVICE static void write(Score& score, double sum, Index count) {
    score = {.loss = sum, .weight = static_cast<double>(count)};
  }
};
// Tells `sum_of` that its sum counts correct predictions. It leaves the score's loss as it is.
struct AsHits {
  LAMINA_HOST_DEVICE static void write(Score& score, double sum, Index count) {
    score.correct = static_cast<Index>(sum);
    score.classified = count;
  }
};

// Each device specialises this with one function:
//   sum_of<Meaning = AsLoss>(queue, count, functor, score, arrays...)
// Like `for_each`, it calls the functor with element i of each array. It then adds up what the
// calls return, and stores the sum in the score through `Meaning::write`.
template <concepts::Device D>
struct Summation;

}  // namespace lamina::inline LAMINA_ISA::detail
