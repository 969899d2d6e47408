// The part of the device seam for softmaxes, and for the sums of losses.
#pragma once

#include <cstdint>
#include <optional>

#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// How a sample's labels are arranged, so that an error can say where one is.
struct LabelPlaces {
  Index count = 1;
  Index columns = 0;  // if they are an image
};

// What a built-in loss leaves in the device's memory.
struct Score {
  double loss = 0;  // summed
  double weight = 0;
  Index correct = 0;
  Index classified = 0;

  Index classes = 0;  // if there are labels
  LabelPlaces places{};
  Index bad_sample = -1;  // the first with a label that is no class; then the sums mean nothing
  Index bad_position = 0;
  std::int64_t bad_label = 0;
};

// The axis of a sample that holds the classes: `dim`, which counts the batch as PyTorch does, or by
// default the channels of a (channels, height, width) sample and the last axis of any other.
constexpr int class_axis(int rank, std::optional<int> dim) {
  const int chosen = dim.value_or(rank == 3 ? 1 : -1);
  return chosen < 0 ? rank + chosen : chosen - 1;
}

// dx = y (dy - sum(y dy)) for a softmax, and dx = dy - exp(y) sum(dy) for its logarithm.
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

// forward(queue, lines, x, y) and backward(queue, lines, y, dy, dx); log_forward and log_backward
// are the same for the softmax's logarithm.
template <concepts::Device D, concepts::Scalar T>
struct Softmaxes;

// What a sum over `count` elements is. The first makes a whole score, and the second adds to one.
struct AsLoss {
  LAMINA_HOST_DEVICE static void write(Score& score, double sum, Index count) {
    score = {.loss = sum, .weight = static_cast<double>(count)};
  }
};
struct AsHits {
  LAMINA_HOST_DEVICE static void write(Score& score, double sum, Index count) {
    score.correct = static_cast<Index>(sum);
    score.classified = count;
  }
};

// sum_of<Meaning = AsLoss>(queue, count, functor, score, arrays...) is like Elementwise::apply, and
// puts the sum of the functor's results in the score.
template <concepts::Device D>
struct Summation;

}  // namespace lamina::inline LAMINA_ISA::detail
