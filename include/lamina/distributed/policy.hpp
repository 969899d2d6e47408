// How a trainer shares its work with other processes.
#pragma once

#include <concepts>
#include <span>

#include "lamina/model/concept.hpp"

namespace lamina {
namespace detail {

// This process is number `rank()` of `size()`, all of which make the same calls in the same order.
// `start(model)` makes their models equal, `sum(numbers)` adds theirs up in place, and after each
// backward pass `combine(model)` adds up their gradients and makes their buffers agree.
template <class P, class M>
concept Distribution =
    concepts::Model<M> && requires(P& policy, M& model, std::span<double> numbers) {
      { policy.rank() } -> std::convertible_to<int>;
      { policy.size() } -> std::convertible_to<int>;
      policy.start(model);
      policy.sum(numbers);
      policy.combine(model);
    };

}  // namespace detail

/// The default policy, which shares nothing.
struct SingleProcess {
  static constexpr int rank() { return 0; }
  static constexpr int size() { return 1; }
  static void start(concepts::Model auto& /*model*/) {}
  static void sum(std::span<double> /*numbers*/) {}
  static void combine(concepts::Model auto& /*model*/) {}
};

}  // namespace lamina
