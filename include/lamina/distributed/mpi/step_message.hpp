// Defines the kernels around the all-reduce that ends a captured step. Its message is an array of
// doubles, with the sums of the loss and then the change of each element of the model's buffers.
// distributed/buffers.hpp explains how those changes are averaged.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "lamina/distributed/buffers.hpp"
#include "lamina/distributed/graph_link.hpp"

namespace lamina::inline LAMINA_ISA::detail::mpi {

// Says where one element of the buffers is.
struct BufferElement {
  std::size_t offset;
  bool is_integer;
};

template <concepts::Scalar T>
struct StepMessage {
  // The message starts with these sums.
  enum Field : std::uint8_t { loss, weight, correct, classified, samples, fields };

  double* values;
  const BufferElement* elements;
  ShardResults shard;

  // Calls visit(element, its value before the step) for the element at a position of the message.
  LAMINA_HOST_DEVICE void visit_element(Index position, const auto& visit) const {
    const auto [offset, is_integer] = elements[position - fields];
    std::byte* now = shard.buffers + offset;
    const std::byte* before = shard.buffers_before + offset;
    if (is_integer) {
      visit(*reinterpret_cast<std::int64_t*>(now), *reinterpret_cast<const std::int64_t*>(before));
    } else {
      visit(*reinterpret_cast<T*>(now), *reinterpret_cast<const T*>(before));
    }
  }
};

// Writes this rank's part of the message, with one thread for each position.
template <concepts::Scalar T>
struct PackStep : StepMessage<T> {
  using Message = StepMessage<T>;

  LAMINA_HOST_DEVICE static bool is_set(const DeviceError* error) {
    return error != nullptr && error->kind != DeviceErrorKind::none;
  }

  LAMINA_HOST_DEVICE void operator()(Index position) const {
    const ShardResults& mine = this->shard;
    double* to = this->values;
    const auto count = static_cast<double>(mine.samples);
    if (position >= Message::fields) {
      this->visit_element(position, [&](auto value, auto earlier) {
        to[position] = weighted_change(value, earlier, count);
      });
    }
    if (position > 0) return;
    const Score score = *mine.score;
    const bool failed =
        score.bad_sample >= 0 || is_set(mine.device_error) || is_set(mine.loss_error);
    to[Message::loss] = failed ? std::numeric_limits<double>::quiet_NaN() : score.loss;
    to[Message::weight] = score.weight;
    to[Message::correct] = static_cast<double>(score.correct);
    to[Message::classified] = static_cast<double>(score.classified);
    to[Message::samples] = count;
  }
};

// Replaces this rank's score and buffers with those of the whole batch.
template <concepts::Scalar T>
struct UnpackStep : StepMessage<T> {
  using Message = StepMessage<T>;

  LAMINA_HOST_DEVICE void operator()(Index position) const {
    const double* sums = this->values;
    Score& score = *this->shard.score;
    if (position == 0) score.loss = sums[Message::loss];
    // The other sums of a failed step are meaningless.
    if (std::isnan(sums[Message::loss])) return;
    if (position >= Message::fields) {
      this->visit_element(position, [&](auto& value, auto earlier) {
        value = with_change(earlier, sums[position] / sums[Message::samples]);
      });
    }
    if (position > 0) return;
    score.weight = sums[Message::weight];
    score.correct = static_cast<Index>(sums[Message::correct]);
    score.classified = static_cast<Index>(sums[Message::classified]);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::mpi
