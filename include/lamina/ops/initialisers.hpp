// Defines the initialisers, which say how to draw a parameter's values, with the names and formulas
// of torch.nn.init. They are plain structs of settings, which `initialize` and `parameter` take.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <numbers>
#include <span>
#include <string_view>

#include "lamina/ops/random.hpp"

namespace lamina::inline LAMINA_ISA {

/// A `Nonlinearity` names the activation that follows a layer, which decides the gain of its
/// weights.
enum class Nonlinearity : std::uint8_t { linear, sigmoid, tanh, relu, leaky_relu, selu };

/// `fan_in` preserves the variance of the forward pass, and `fan_out` that of the backward pass.
enum class FanMode : std::uint8_t { fan_in, fan_out };

/// Returns the same gain as `torch.nn.init.calculate_gain`. Only `leaky_relu` uses the slope.
inline double calculate_gain(Nonlinearity nonlinearity, double slope = 0.01) {
  switch (nonlinearity) {
    case Nonlinearity::tanh:
      return 5.0 / 3;
    case Nonlinearity::relu:
      return std::numbers::sqrt2;
    case Nonlinearity::leaky_relu:
      return std::sqrt(2 / (1 + slope * slope));
    case Nonlinearity::selu:
      return 0.75;
    default:
      return 1;
  }
}

/// Draws uniform values around zero, with a standard deviation of gain / sqrt(fan). `a` is the
/// negative slope of `leaky_relu`.
struct KaimingUniform {
  double a = 0;
  FanMode mode = FanMode::fan_in;
  Nonlinearity nonlinearity = Nonlinearity::leaky_relu;
};

/// Draws normal values around zero, with the same standard deviation as `KaimingUniform`.
struct KaimingNormal {
  double a = 0;
  FanMode mode = FanMode::fan_in;
  Nonlinearity nonlinearity = Nonlinearity::leaky_relu;
};

/// Draws uniform values around zero, with a standard deviation of gain * sqrt(2 / (fan_in +
/// fan_out)).
struct XavierUniform {
  double gain = 1;
};

/// Draws normal values around zero, with the same standard deviation as `XavierUniform`.
struct XavierNormal {
  double gain = 1;
};

/// Draws normal values with this mean and standard deviation.
struct Normal {
  double mean = 0;
  double std = 1;
};

/// Draws uniform values in [a, b).
struct Uniform {
  double a = 0;
  double b = 1;
};

/// Sets every element to `val`.
struct Constant {
  double val = 0;
};

namespace detail {

template <class Init>
concept Kaiming = std::same_as<Init, KaimingUniform> || std::same_as<Init, KaimingNormal>;
template <class Init>
concept Xavier = std::same_as<Init, XavierUniform> || std::same_as<Init, XavierNormal>;
template <class Init>
concept Initialiser = Kaiming<Init> || Xavier<Init> || std::same_as<Init, Normal> ||
                      std::same_as<Init, Uniform> || std::same_as<Init, Constant>;

// An AnyInitialiser is an initialiser with its type erased, so that one function serves them all.
struct AnyInitialiser {
  // This says which fan scales the values. Xavier uses `both`, and Kaiming uses one of the two.
  enum class Fan : std::uint8_t { none, in, out, both };

  bool is_normal = false;
  Fan fan = Fan::none;
  // The gain is used if there is a fan, and otherwise one of the two distributions is.
  double gain = 1;
  Normal normal{};
  Uniform uniform{};
};

template <Initialiser Init>
AnyInitialiser erase_initialiser(const Init& initialiser) {
  using Fan = AnyInitialiser::Fan;
  AnyInitialiser any;
  any.is_normal = std::same_as<Init, KaimingNormal> || std::same_as<Init, XavierNormal> ||
                  std::same_as<Init, Normal>;
  if constexpr (Kaiming<Init>) {
    any.fan = initialiser.mode == FanMode::fan_in ? Fan::in : Fan::out;
    any.gain = calculate_gain(initialiser.nonlinearity, initialiser.a);
  } else if constexpr (Xavier<Init>) {
    any.fan = Fan::both;
    any.gain = initialiser.gain;
  } else if constexpr (std::same_as<Init, Constant>) {
    any.uniform = Uniform{initialiser.val, initialiser.val};
  } else if constexpr (std::same_as<Init, Normal>) {
    any.normal = initialiser;
  } else {
    any.uniform = initialiser;
  }
  return any;
}

// Returns the initialiser with its two distributions scaled by the fans of one tensor, if it uses
// fans.
inline AnyInitialiser scaled_for(std::span<const Index> shape, AnyInitialiser initialiser) {
  using Fan = AnyInitialiser::Fan;
  if (initialiser.fan == Fan::none) return initialiser;
  // The first axis of a weight is the outputs, the second is the inputs, and any others are a
  // kernel.
  Index size = 1;
  for (const Index extent : shape) size *= extent;
  const Index fan_in = size / shape[0];
  const Index fan_out = size / shape[1];
  const double deviation =
      initialiser.fan == Fan::both
          ? initialiser.gain * std::sqrt(2 / static_cast<double>(fan_in + fan_out))
          : initialiser.gain / std::sqrt(initialiser.fan == Fan::in ? fan_in : fan_out);
  initialiser.normal.std = deviation;
  initialiser.uniform.a = -std::numbers::sqrt3 * deviation;
  initialiser.uniform.b = std::numbers::sqrt3 * deviation;
  return initialiser;
}

// These two return the sampler of a distribution, for the tensor `name`. They throw if the settings
// are invalid, or if some value would not be finite as a T.
template <concepts::Scalar T>
ops::NormalNumbers sampler_for(Normal normal, std::string_view name) {
  // A normal value that is made from 53 random bits is within 9 standard deviations of the mean.
  constexpr double max_deviations = 9;
  const double largest = std::abs(normal.mean) + max_deviations * normal.std;
  if (!(normal.std >= 0 && std::isfinite(static_cast<T>(largest)))) {
    fail("initialize needs a finite mean and a finite deviation of 0 or more, but \"", name,
         "\" would get ", normal.mean, " and ", normal.std);
  }
  return {normal.mean, normal.std};
}

template <concepts::Scalar T>
ops::UniformNumbers sampler_for(Uniform uniform, std::string_view name) {
  const auto low = static_cast<T>(uniform.a);
  const auto high = static_cast<T>(uniform.b);
  const double width = double{high} - double{low};
  if (!(width >= 0 && std::isfinite(width))) {
    fail("initialize needs finite bounds in rising order, but \"", name, "\" would get ", uniform.a,
         " and ", uniform.b);
  }
  return {low, width, std::nextafter(high, low)};
}

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
