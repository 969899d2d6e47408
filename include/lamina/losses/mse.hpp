#pragma once

#include <concepts>

#include "lamina/losses/loss.hpp"

namespace lamina {
namespace detail {

struct SquaredError {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V& gradient, V prediction, V target) const {
    const V error = prediction - target;
    gradient = error + error;
    return error * error;
  }
};

}  // namespace detail

/// The mean of (prediction - target)^2 over every element.
struct MSELoss {
  template <concepts::StaticShape Prediction, detail::Field Target>
  static constexpr auto requirements() {
    constexpr bool alike = std::same_as<Prediction, Target>;
    return LAMINA_NEEDS(alike, "MSELoss needs a target with the prediction's shape and scalar");
  }

  template <class Context>
  LossSum compute(const Context& context) const {
    const Index count = context.prediction().size();
    const double sum = detail::Summation<typename Context::Device>::sum_of(
        context.queue(), count, detail::SquaredError{}, context.gradient().data(),
        context.prediction().data(), context.target().data());
    return {.sum = sum, .weight = static_cast<double>(count)};
  }
};

}  // namespace lamina
